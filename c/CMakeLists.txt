# add_subdirectory(w2l/c), then target_link_libraries(yours PRIVATE w2l::w2l).
cmake_minimum_required(VERSION 3.16)
project(w2l C)
set(CMAKE_C_STANDARD 99)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  add_compile_options(-Wall -Wextra -Werror)
endif()

set(sources src/w2l.c src/front_end.c src/decoder.c src/grammar.c src/search.c src/judge.c
  src/listener.c src/meaning.c)
add_library(w2l ${sources})
add_library(w2l::w2l ALIAS w2l)
target_include_directories(w2l PUBLIC include)
target_link_libraries(w2l PUBLIC m)

set(W2L_PYTHON "${CMAKE_CURRENT_SOURCE_DIR}/../.venv/bin/python" CACHE FILEPATH "has ai-edge-litert")
if(EXISTS "${W2L_PYTHON}" AND NOT CMAKE_CROSSCOMPILING)
  set(flags "${CMAKE_CURRENT_BINARY_DIR}/litert.flags")
  execute_process(
    COMMAND "${W2L_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/litert_flags.py" "${flags}"
    RESULT_VARIABLE no_litert)
  if(NOT no_litert)
    add_executable(w2l-c linux/main.c linux/litert.c linux/metadata.c linux/wav.c ${sources})
    file(STRINGS "${flags}" lines)
    string(REPLACE "'" "" lines "${lines}")
    list(SUBLIST lines 0 2 definitions)
    list(SUBLIST lines 2 -1 libraries)
    target_compile_definitions(w2l-c PRIVATE W2L_DOUBLE ${definitions})
    target_include_directories(w2l-c PRIVATE include)
    target_link_libraries(w2l-c PRIVATE m ${libraries})
  endif()
endif()

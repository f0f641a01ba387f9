# make          build/libw2l.a, and build/w2l-c, which links the LiteRT of ../.venv
# make checked  build/w2l-c-checked, under AddressSanitizer and UBSan
# make fuzz     build/fuzz, with clang's libFuzzer
# make cortex-m4 MICRO=DIR   build/cortex-m4.elf, from the micro.c that export wrote into DIR
PYTHON ?= ../.venv/bin/python
BUILD ?= build
CFLAGS ?= -O3
STRICT := -std=c99 -Wall -Wextra -Wshadow -Wconversion -Wpedantic -Werror -Iinclude -Ilinux
# w2l-c runs where it is built, and gives Python's input codes. In double, any order of sums does.
PROGRAM_FLAGS ?= -DW2L_DOUBLE -march=native -fassociative-math -fno-signed-zeros -fno-trapping-math
SANITIZE := -DW2L_DOUBLE -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
CORTEX_M4 := -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2 -ffunction-sections -fdata-sections

LIBRARY := $(wildcard src/*.c)
PARSERS := linux/metadata.c linux/wav.c
PROGRAM := linux/main.c linux/litert.c $(PARSERS)
HEADERS := $(wildcard include/*.h src/*.h linux/*.h)

.PHONY: all checked fuzz cortex-m4 clean
all: $(BUILD)/libw2l.a $(BUILD)/w2l-c
checked: $(BUILD)/w2l-c-checked
fuzz: $(BUILD)/fuzz

$(BUILD):
	mkdir -p $@

$(BUILD)/%.o: src/%.c $(HEADERS) | $(BUILD)
	$(CC) $(STRICT) $(CFLAGS) -c $< -o $@

$(BUILD)/libw2l.a: $(LIBRARY:src/%.c=$(BUILD)/%.o)
	$(AR) rcs $@ $^

$(BUILD)/litert.flags: litert_flags.py $(wildcard ../.venv/.ready) | $(BUILD)
	@command -v $(PYTHON) >/dev/null || { echo "error: $(PYTHON) is missing; run make setup first" >&2; exit 1; }
	$(PYTHON) litert_flags.py $@

$(BUILD)/w2l-c: $(PROGRAM) $(LIBRARY) $(BUILD)/litert.flags $(HEADERS)
	$(CC) $(STRICT) $(CFLAGS) $(PROGRAM_FLAGS) $(PROGRAM) $(LIBRARY) @$(BUILD)/litert.flags -lm -o $@

$(BUILD)/w2l-c-checked: $(PROGRAM) $(LIBRARY) $(BUILD)/litert.flags $(HEADERS)
	$(CC) $(STRICT) $(SANITIZE) $(PROGRAM) $(LIBRARY) @$(BUILD)/litert.flags -lm -o $@

$(BUILD)/fuzz: fuzz/parsers.c $(PARSERS) $(LIBRARY) $(HEADERS) | $(BUILD)
	clang $(STRICT) $(SANITIZE) -fsanitize=fuzzer fuzz/parsers.c $(PARSERS) $(LIBRARY) -lm -o $@

cortex-m4: | $(BUILD)
	arm-none-eabi-gcc $(STRICT) $(CORTEX_M4) -I$(MICRO) cortex_m/check.c $(MICRO)/micro.c $(LIBRARY) \
		--specs=rdimon.specs -Wl,--section-start=.vectors=0 -lm -o $(BUILD)/cortex-m4.elf

clean:
	rm -rf $(BUILD)

#define _GNU_SOURCE
#include "litert.h"

#include <link.h>
#include <string.h>
#include <sys/stat.h>

/* The wheel has the library but no headers, so this is the part of its C API that is used.
 * It changes between releases, and LITERT_BYTES ties the program to the one it was built for. */
typedef struct {
    unsigned rank : 7, has_strides : 1;
    int32_t dimensions[8];
    uint32_t strides[8];
} layout;
typedef struct {
    int element_type;
    layout shape;
} tensor_type;
typedef struct {
    float scale;
    int64_t zero_point;
} quantization;
enum { UINT8 = 3, CPU = 1, HOST_MEMORY = 1, READ = 0, WRITE = 1 };

int LiteRtCreateEnvironment(int, const void *, void **);
int LiteRtCreateModelFromBuffer(void *, const void *, size_t, void **);
int LiteRtCreateOptions(void **);
int LiteRtSetOptionsHardwareAccelerators(void *, int);
int LiteRtCreateCompiledModel(void *, void *, void *, void **);
int LiteRtGetModelSubgraph(void *, size_t, void **);
int LiteRtGetNumSubgraphInputs(void *, size_t *);
int LiteRtGetNumSubgraphOutputs(void *, size_t *);
int LiteRtGetSubgraphInput(void *, size_t, void **);
int LiteRtGetSubgraphOutput(void *, size_t, void **);
int LiteRtGetRankedTensorType(void *, tensor_type *);
int LiteRtGetPerTensorQuantization(void *, quantization *);
int LiteRtCompiledModelResizeInputTensorNonStrict(void *, size_t, size_t, const int *, size_t);
int LiteRtGetCompiledModelOutputTensorLayouts(void *, size_t, size_t, layout *, _Bool);
int LiteRtCreateManagedTensorBuffer(void *, int, const tensor_type *, size_t, void **);
int LiteRtLockTensorBuffer(void *, void **, int);
int LiteRtUnlockTensorBuffer(void *);
int LiteRtRunCompiledModel(void *, size_t, size_t, void **, size_t, void **);
void LiteRtDestroyTensorBuffer(void *), LiteRtDestroyCompiledModel(void *),
    LiteRtDestroyOptions(void *);
void LiteRtDestroyModel(void *), LiteRtDestroyEnvironment(void *);

static int is_our_library(struct dl_phdr_info *library, size_t size, void *unused) {
    struct stat status;
    (void)size, (void)unused;
    return strstr(library->dlpi_name, "libLiteRt") && !stat(library->dlpi_name, &status) &&
           status.st_size == LITERT_BYTES;
}

static size_t elements(const layout *shape) {
    size_t count = shape->rank == 4;
    for (int axis = 0; axis < 4; axis++)
        count *= shape->dimensions[axis] > 0 ? (size_t)shape->dimensions[axis] : 0;
    return count;
}

static int describe(w2l_litert *net, int is_output, size_t index, tensor_type *type,
                    w2l_grid *grid) {
    void *graph, *tensor;
    quantization found;
    if (LiteRtGetModelSubgraph(net->model, 0, &graph) ||
        (is_output ? LiteRtGetSubgraphOutput : LiteRtGetSubgraphInput)(graph, index, &tensor) ||
        LiteRtGetRankedTensorType(tensor, type) || LiteRtGetPerTensorQuantization(tensor, &found))
        return 1;
    *grid = (w2l_grid){found.scale, (int)(found.zero_point & 255)};
    return type->element_type != UINT8 || type->shape.rank != 4 || !(found.scale > 0);
}

const char *w2l_litert_open(w2l_litert *net, const uint8_t *file, size_t size, w2l_tables *tables) {
    w2l_model *m = &tables->model;
    void *graph;
    size_t inputs, outputs;
    *net = (w2l_litert){.about = m};
    if (!dl_iterate_phdr(is_our_library, NULL))
        return "libLiteRt.so is not the one of ai-edge-litert " LITERT_VERSION
               "; install that, and build w2l-c again";
    if (LiteRtCreateEnvironment(0, NULL, &net->environment) ||
        LiteRtCreateModelFromBuffer(net->environment, file, size, &net->model) ||
        LiteRtCreateOptions(&net->options) ||
        LiteRtSetOptionsHardwareAccelerators(net->options, CPU) ||
        LiteRtCreateCompiledModel(net->environment, net->model, net->options, &net->compiled) ||
        LiteRtGetModelSubgraph(net->model, 0, &graph) ||
        LiteRtGetNumSubgraphInputs(graph, &inputs) || LiteRtGetNumSubgraphOutputs(graph, &outputs))
        return "LiteRT cannot run it, so it is truncated or damaged; copy it again";
    const char *misfit = "its metadata does not fit its network; export it again";
    tensor_type in, out;
    if (inputs != outputs || inputs > MAX_STATES || describe(net, 0, 0, &in, &m->input) ||
        describe(net, 1, 0, &out, &m->output) ||
        in.shape.dimensions[3] != (m->cepstra ? m->cepstra : m->bands) ||
        out.shape.dimensions[3] != m->classes)
        return misfit;
    m->state_count = (int)inputs - 1;
    for (size_t i = 1; i < inputs; i++) {
        w2l_grid grid;
        if (describe(net, 0, i, &in, &grid) || !elements(&in.shape) ||
            elements(&in.shape) > 1 << 26)
            return misfit;
        tables->states[i - 1] = (w2l_state){(int)elements(&in.shape), grid.zero_point};
    }
    return NULL;
}

static void free_buffers(w2l_litert *net) {
    for (int side = 0; side < 2; side++)
        for (int i = 0; i <= MAX_STATES && net->buffers[side][i]; i++) {
            LiteRtDestroyTensorBuffer(net->buffers[side][i]);
            net->buffers[side][i] = NULL;
        }
}

static int resize(w2l_litert *net, int frames) {
    const w2l_model *m = net->about;
    size_t count = (size_t)m->state_count + 1;
    int shape[4] = {1, 1, frames, m->cepstra ? m->cepstra : m->bands};
    layout outputs[MAX_STATES + 1];
    free_buffers(net);
    net->frames = 0;
    if (LiteRtCompiledModelResizeInputTensorNonStrict(net->compiled, 0, 0, shape, 4) ||
        LiteRtGetCompiledModelOutputTensorLayouts(net->compiled, 0, count, outputs, 1))
        return 1;
    for (size_t i = 0; i < count; i++) {
        tensor_type types[2];
        w2l_grid grid;
        if (describe(net, 0, i, &types[0], &grid)) return 1;
        if (!i) types[0].shape.dimensions[2] = frames;
        types[1] = (tensor_type){UINT8, outputs[i]};
        if (elements(&outputs[i]) !=
            (size_t)(i ? m->states[i - 1].size : frames / m->stride * m->classes))
            return 1;
        for (int side = 0; side < 2; side++) {
            net->sizes[side][i] = elements(&types[side].shape);
            /* XNNPACK may read a little past the end. */
            if (LiteRtCreateManagedTensorBuffer(net->environment, HOST_MEMORY, &types[side],
                                                net->sizes[side][i] + 128, &net->buffers[side][i]))
                return 1;
        }
    }
    net->frames = frames;
    return 0;
}

static int copy(w2l_litert *net, int is_output, uint8_t *const *ours) {
    for (int i = 0; i <= net->about->state_count; i++) {
        void *theirs, *buffer = net->buffers[is_output][i];
        if (LiteRtLockTensorBuffer(buffer, &theirs, is_output ? READ : WRITE)) return 1;
        memcpy(is_output ? ours[i] : theirs, is_output ? theirs : ours[i],
               net->sizes[is_output][i]);
        LiteRtUnlockTensorBuffer(buffer);
    }
    return 0;
}

int w2l_litert_run(w2l_litert *net, int frames, uint8_t *const *inputs, uint8_t *const *outputs) {
    size_t count = (size_t)net->about->state_count + 1;
    return (frames != net->frames && resize(net, frames)) || copy(net, 0, inputs) ||
           LiteRtRunCompiledModel(net->compiled, 0, count, net->buffers[0], count,
                                  net->buffers[1]) ||
           copy(net, 1, outputs);
}

void w2l_litert_close(w2l_litert *net) {
    free_buffers(net);
    if (net->compiled) LiteRtDestroyCompiledModel(net->compiled);
    if (net->options) LiteRtDestroyOptions(net->options);
    if (net->model) LiteRtDestroyModel(net->model);
    if (net->environment) LiteRtDestroyEnvironment(net->environment);
}

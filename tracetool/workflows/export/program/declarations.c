/* Runs recorded compute dispatches on a Vulkan 1.3 device, and checks what they write. Written by `tracetool export`.
 *
 *   make && ./reproduce [--device INDEX] [--dispatch INDEX] [--timeout SECONDS] [--no-fork]
 *
 * Exit status: 0 right; 1 wrong values, a crash or a hang; 125 the device cannot run it, or the result cannot be
 * judged; 2 wrong usage or a missing file. The driver runs in a child process. For a debugger, use --no-fork.
 *
 * Structs that are newer than Vulkan 1.3 are given by number, so that older headers serve.
 */
#define _XOPEN_SOURCE 700

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <vulkan/vulkan.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define LIST(array) {array, COUNT(array)}
#define LIST_OF(type) struct { const type *at; uint32_t count; }
#define EACH(type, item, list) for (const type *item = (list).at; item && item < (list).at + (list).count; item++)
#define ANY UINT32_MAX

/* From the best to the worst. A child exits with these, which a driver's own exit() is unlikely to use. */
enum outcome { PASSED = 70, UNDECIDED, FAILED, MISUSED };

/* IF_FLEXIBLE: required where the device does not list the shader's matrix shapes. */
enum need { REQUIRED, IF_PRESENT, IF_FLEXIBLE };

enum type { F16, BF16, F32, F64, E4M3, E5M2, S8, S16, S32, S64, U8, U16, U32, U64 };

struct extension { const char *name; enum need need; };
struct feature { const char *name; enum need need; const char *extension; uint32_t structure_type, member; };
struct float_control { const char *name; size_t offset; };

/* The members of VkCooperativeMatrixPropertiesKHR: M, N, K, four types, saturation and scope. */
struct shape { const char *name; uint32_t members[9]; };

/* The members of VkCooperativeVectorPropertiesNV: five types, and whether the matrix is transposed. */
struct vector_product { const char *name; uint32_t members[6]; };

struct constant { uint32_t id, size; uint64_t bits; };
struct binding { uint32_t set, binding; VkDescriptorType type; uint32_t count; };

/* All memories lie in one buffer, and each `start` counts bytes in it. Without a file, a memory holds zeros. */
struct memory { const char *file; uint64_t start, size; };
struct descriptor { uint32_t set, binding, element; uint64_t start, size; };

/* An image's texels lie in the buffer too, without gaps. A view with `texels` is a texel buffer. */
struct slot { uint32_t set, binding, element; };
struct image { VkImageAspectFlags aspect; VkImageCreateInfo info; };
struct texel_copy { uint32_t image; bool is_output; VkBufferImageCopy region; };
struct sampler { struct slot slot; uint32_t reduction; VkSamplerCreateInfo info; };
struct view {
    const char *name;
    struct slot slot;
    uint32_t format, image, type, usage;
    uint64_t features, start, size, texels;
    VkComponentMapping components;
    VkImageSubresourceRange part;
};

/* A device address among the inputs: where its two words are, and the byte of the buffer that it points to. */
struct word { enum { IN_BUFFER, IN_PUSH_CONSTANTS, IN_CONSTANTS } holder; uint64_t offset; };
struct pointer { struct word low, high; uint64_t target, recorded; };

/* Each file has one entry for each element, or is NULL for zeros. An element is right if it has the expected bits, or
 * has a range and is close. It is wrong if it lies outside the range that a correct device may produce. */
struct output {
    const char *name;
    enum type type;
    uint64_t start, count;
    uint32_t vendor; /* The ranges depend on the matrix hardware. 0: any vendor that has no outputs of its own. */
    const char *expected, *flags, *low, *high, *close_low, *close_high, *reference;
    /* Where ranges are wide, an element is inconclusive if it stands out: its error is `factor` times what a `quantile`
     * of the sampled ones stay under, more than `least_share` of its range, and more than a slight part of its size.
     * So is a product whose relative errors have a larger root mean square or common factor than these, if not 0. */
    struct { double factor, quantile, least_share, typical, relative, absolute, most_rms, most_bias; } outliers;
};
enum { HAS_RANGE = 1, MAY_BE_NAN = 2, OTHER_BITS_MAY_BE_RIGHT = 4, UNDEFINED = 8, SAMPLED = 16 };

struct dispatch {
    const char *name, *shader, *entry;
    uint32_t groups[3], base_group[3], workgroup_size[3], shared_size;
    uint32_t subgroup_size; /* 0: any */
    bool depends_on_subgroups, wants_full_subgroups, asks_full_subgroups;
    VkSubgroupFeatureFlags subgroup_operations;
    uint32_t longest_vector; /* 0 without cooperative vectors */
    uint32_t accumulated; /* a bit for each type in which they are added into memory */
    uint64_t buffer_size;
    LIST_OF(struct extension) extensions;
    LIST_OF(struct feature) features;
    LIST_OF(struct float_control) float_controls;
    LIST_OF(struct shape) shapes;
    LIST_OF(struct vector_product) vector_products;
    LIST_OF(struct constant) constants;
    LIST_OF(uint32_t) push_constants;
    LIST_OF(struct memory) memories;
    LIST_OF(struct binding) bindings;
    LIST_OF(struct descriptor) descriptors;
    LIST_OF(struct image) images;
    LIST_OF(struct texel_copy) texel_copies;
    LIST_OF(struct view) views;
    LIST_OF(struct sampler) samplers;
    LIST_OF(struct pointer) pointers;
    LIST_OF(struct output) outputs;
};

static bool is_child;

static int exit_status(enum outcome outcome) {
    return outcome == PASSED ? 0 : outcome == FAILED ? 1 : outcome == MISUSED ? 2 : 125;
}

static _Noreturn void finish(enum outcome outcome, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    puts("");
    fflush(stdout);
    _exit(is_child ? (int)outcome : exit_status(outcome));
}

#define REFUSE(...) finish(UNDECIDED, "  unsupported: " __VA_ARGS__)
#define CHECK(call) check(call, #call)

static void check(VkResult result, const char *call) {
    int name_length = (int)strcspn(call, "(");
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
        REFUSE("too little memory for %.*s", name_length, call);
    if (result < 0) finish(FAILED, "  crash: %.*s returned %d", name_length, call, result);
}

static void *zeros(size_t count, size_t size) {
    void *block = calloc(count + 1, size);
    if (!block) REFUSE("too little memory");
    return block;
}

/* With a `size` of ANY_SIZE, it is set to the file's. */
#define ANY_SIZE UINT64_MAX
static void *read_file(const char *name, uint64_t *size) {
    FILE *file = fopen(name, "rb");
    long length = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    if (length < 0) finish(MISUSED, "cannot read %s", name);
    if (*size == ANY_SIZE) *size = (uint64_t)length;
    void *content = zeros((size_t)length, 1);
    rewind(file);
    if (fread(content, 1, (size_t)length, file) != *size)
        finish(MISUSED, "%s does not have %" PRIu64 " bytes", name, *size);
    fclose(file);
    return content;
}

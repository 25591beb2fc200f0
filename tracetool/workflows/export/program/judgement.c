/* ---- Judging the result ---- */

#define PRINTED_ELEMENTS 20

static const struct { const char *name; size_t size; int exponent_bits, digits; } types[] = {
    [F16] = {"f16", 2, 5, 5}, [BF16] = {"bf16", 2, 8, 5},   [F32] = {"f32", 4, 8, 9},
    [F64] = {"f64", 8, 11, 17}, [E4M3] = {"e4m3", 1, 4, 6}, [E5M2] = {"e5m2", 1, 5, 6},
    [S8] = {"s8", 1, 0, 20},  [S16] = {"s16", 2, 0, 20},    [S32] = {"s32", 4, 0, 20}, [S64] = {"s64", 8, 0, 20},
    [U8] = {"u8", 1, 0, 20},  [U16] = {"u16", 2, 0, 20},    [U32] = {"u32", 4, 0, 20}, [U64] = {"u64", 8, 0, 20},
};

static uint64_t bits_at(const uint8_t *bytes, enum type type, uint64_t index) {
    uint64_t bits = 0;
    memcpy(&bits, bytes + index * types[type].size, types[type].size);
    return bits;
}

static double value_of(uint64_t bits, enum type type) {
    int width = 8 * (int)types[type].size, exponent_bits = types[type].exponent_bits;
    uint64_t sign = UINT64_C(1) << (width - 1);
    if (type >= U8) return (double)bits;
    if (type >= S8) return (double)(int64_t)((bits ^ sign) - sign);

    int fraction_bits = width - 1 - exponent_bits, top = (1 << exponent_bits) - 1;
    int exponent = (int)((bits & ~sign) >> fraction_bits);
    uint64_t one = UINT64_C(1) << fraction_bits, fraction = bits & (one - 1);
    int scale = (exponent ? exponent : 1) - top / 2 - fraction_bits;
    double magnitude = ldexp((double)(exponent ? one + fraction : fraction), scale);
    /* e4m3 has no infinity, and only one NaN of each sign. */
    if (exponent == top && (type != E4M3 || fraction == one - 1)) magnitude = fraction ? NAN : INFINITY;
    return bits & sign ? -magnitude : magnitude;
}

/* The content of an output's files. */
struct expectation { enum type type; const uint8_t *expected, *flags, *low, *high, *close_low, *close_high, *reference; };

static const uint8_t *read_array(const char *file, uint64_t size) {
    return file ? read_file(file, &size) : zeros(size, 1);
}

static double value_at(const uint8_t *bytes, enum type type, uint64_t index) {
    return value_of(bits_at(bytes, type, index), type);
}

static bool is_between(double value, const uint8_t *low, const uint8_t *high, enum type type, uint64_t index) {
    return value_at(low, type, index) <= value && value <= value_at(high, type, index);
}

static enum outcome judge_element(const struct expectation *e, const uint8_t *actual, uint64_t index) {
    uint8_t flags = e->flags[index];
    if (flags & UNDEFINED) return UNDECIDED;
    if (bits_at(actual, e->type, index) == bits_at(e->expected, e->type, index)) return PASSED;
    double value = value_at(actual, e->type, index);
    if ((flags & MAY_BE_NAN) && isnan(value)) return PASSED;
    if ((flags & HAS_RANGE) && is_between(value, e->close_low, e->close_high, e->type, index)) return PASSED;
    if (flags & OTHER_BITS_MAY_BE_RIGHT) return UNDECIDED;
    return (flags & HAS_RANGE) && is_between(value, e->low, e->high, e->type, index) ? UNDECIDED : FAILED;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double width_at(const struct expectation *e, uint64_t index) {
    return value_at(e->high, e->type, index) - value_at(e->low, e->type, index);
}

/* The share of its range by which an element may differ, given the errors of the others. */
static double usual_share(const struct output *output, const struct expectation *e, const uint8_t *actual) {
    double *errors = zeros(output->count, sizeof(double));
    size_t count = 0;
    for (uint64_t index = 0; index < output->count; index++) {
        if (!(e->flags[index] & SAMPLED)) continue;
        double center = value_at(e->reference, e->type, index);
        double error = fmax(fabs(value_at(actual, e->type, index) - center),
                            fabs(value_at(e->expected, e->type, index) - center)) / width_at(e, index);
        errors[count++] = isnan(error) ? 0 : error;
    }
    if (!count) return INFINITY;
    qsort(errors, count, sizeof(double), by_value);
    double place = output->outliers.quantile * (double)(count - 1);
    double below = errors[(size_t)floor(place)], above = errors[(size_t)ceil(place)];
    free(errors);
    return fmax(output->outliers.factor * (below + (above - below) * fmod(place, 1)), output->outliers.least_share);
}

static bool stands_out(const struct output *output, const struct expectation *e, const uint8_t *actual,
                       uint64_t index, double share) {
    double size = fmax(fabs(value_at(e->reference, e->type, index)), output->outliers.typical);
    double difference = fabs(value_at(actual, e->type, index) - value_at(e->expected, e->type, index));
    return difference > share * width_at(e, index) &&
           difference > size * output->outliers.relative + output->outliers.absolute;
}

/* Whether the output as a whole is so far from the reference that only a model of the hardware could tell why. */
static bool deviates(const struct output *output, const struct expectation *e, const uint8_t *actual) {
    if (!output->outliers.most_rms || !memcmp(actual, e->expected, output->count * types[e->type].size)) return false;
    double squares = 0, products = 0, weight = 0;
    for (uint64_t index = 0; index < output->count; index++) {
        double wanted = value_at(e->reference, e->type, index), size = fmax(fabs(wanted), output->outliers.typical);
        double error = (value_at(actual, e->type, index) - wanted) / size;
        if (!(e->flags[index] & SAMPLED) || !isfinite(error)) continue;
        squares += error * error;
        products += error * wanted / size;
        weight += wanted * wanted / (size * size);
    }
    if (!weight) return false;
    double rms = sqrt(squares / weight), bias = products / weight;
    if (rms <= output->outliers.most_rms && fabs(bias) <= output->outliers.most_bias) return false;
    printf("  %s: %.1f%% off on average, which wide bounds allow; `tracetool replay` may tell more\n", output->name,
           100 * rms);
    return true;
}

static void print_value(const char *label, const uint8_t *bytes, enum type type, uint64_t index) {
    printf("%s%.*g (0x%0*" PRIx64 ")", label, types[type].digits, value_at(bytes, type, index),
           2 * (int)types[type].size, bits_at(bytes, type, index));
}

static void print_element(const struct expectation *e, const uint8_t *actual, uint64_t index) {
    int digits = types[e->type].digits;
    printf("    [%" PRIu64 "]", index);
    print_value(": expected ", e->expected, e->type, index);
    print_value(", got ", actual, e->type, index);
    if (e->flags[index] & HAS_RANGE)
        printf(", allowed %.*g to %.*g", digits, value_at(e->low, e->type, index),
               digits, value_at(e->high, e->type, index));
    puts("");
}

static enum outcome judge_output(const struct output *output, const uint8_t *actual) {
    uint64_t size = output->count * types[output->type].size, wrong = 0, undecided = 0;
    struct expectation e = {
        output->type, read_array(output->expected, size), read_array(output->flags, output->count),
        read_array(output->low, size), read_array(output->high, size),
        read_array(output->close_low, size), read_array(output->close_high, size),
        read_array(output->reference, size),
    };
    double share = output->outliers.factor > 0 ? usual_share(output, &e, actual) : INFINITY;
    for (uint64_t index = 0; index < output->count; index++) {
        enum outcome outcome = judge_element(&e, actual, index);
        if (outcome == PASSED && stands_out(output, &e, actual, index, share)) outcome = UNDECIDED;
        undecided += outcome == UNDECIDED;
        if (outcome != FAILED) continue;
        if (!wrong) printf("  %s (%s):\n", output->name, types[output->type].name);
        if (wrong++ < PRINTED_ELEMENTS) print_element(&e, actual, index);
    }
    if (wrong) printf("    %" PRIu64 " of %" PRIu64 " elements wrong\n", wrong, output->count);
    if (undecided) printf("  %s: %" PRIu64 " elements cannot be judged\n", output->name, undecided);
    return wrong ? FAILED : undecided || deviates(output, &e, actual) ? UNDECIDED : PASSED;
}

static enum outcome judge(const struct dispatch *d, uint32_t device_vendor, const uint8_t *result) {
    enum outcome worst = PASSED;
    uint32_t vendor = 0;
    EACH(struct output, output, d->outputs) {
        if (output->vendor == device_vendor) vendor = device_vendor;
    }
    EACH(struct output, output, d->outputs) {
        if (output->vendor != vendor) continue;
        enum outcome outcome = judge_output(output, result + output->start);
        if (outcome > worst) worst = outcome;
    }
    return worst;
}

// Projections and moments. Sums run in band order with no FMA, exactly as on the CPU.
//
// Most cards are slow in float64. So 8-bit pixels are first worked in float32, and again in
// float64 only where the estimate lies within its error bound, `margin`, of making a difference.

constexpr bool ESTIMATES = sizeof(Pixel) == 1 && BANDS <= 4;
constexpr int UNROLLED = BANDS <= 4 ? BANDS : 1;

INLINE f64 exact_square(const Pixel* bands, const f64* __restrict__ center) {
    f64 total = 0;
#pragma unroll UNROLLED
    for (int band = 0; band < BANDS; band++) {
        const f64 offset = widen(bands[band]) - center[band];
        total += offset * offset;
    }
    return total;
}

INLINE f32 rough_square(const Pixel* bands, const f32* center) {
    f32 total = 0;
#pragma unroll
    for (int band = 0; band < UNROLLED; band++) {
        const f32 offset = (f32)bands[band] - center[band];
        total = fmaf(offset, offset, total);
    }
    return total;
}

#if KERNEL_PROJECT
enum Kind { affine, norm_, ratio };
typedef OUT Out;

INLINE f64 weighted(const Pixel* bands, const f64* __restrict__ weights) {
    f64 total = 0;
#pragma unroll UNROLLED
    for (int band = 0; band < BANDS; band++) total += weights[band] * widen(bands[band]);
    return total;
}

// `numbers` holds each output's low, then the rows of weights, then a ratio's floor, low and high.
KERNEL project(const Pixel* values, i64 size, const f64* __restrict__ numbers, f64 offset, f64 span,
               f64 steps, f64 least, f64 greatest, f64 margin, Out* out) {
    const f64* weights = numbers + OUTPUTS;
    constexpr bool estimates = ESTIMATES && ROUNDED && OUTPUTS == 1 && KIND != ratio;
    f32 rough[UNROLLED];
#pragma unroll
    for (int band = 0; band < UNROLLED; band++) rough[band] = weights[band];
    const f32 gain = steps / span, bias = (offset - numbers[0]) / span * steps + 0.5;
    const f32 doubt = margin, rough_least = least, rough_greatest = greatest;

    const auto convert = [&](const Pixel* bands, bool, int output) -> Out {
        if constexpr (estimates) {
            f32 value = 0;
            if constexpr (KIND == norm_) {
                const f32 square = rough_square(bands, rough);
                value = square * rsqrtf(square);  // NaN at 0, which fails the test below
            } else {
#pragma unroll
                for (int band = 0; band < UNROLLED; band++) value = fmaf(rough[band], bands[band], value);
            }
            const f32 place = fmaf(value, gain, bias), level = floorf(place);
            if (fabsf(place - level - 0.5f) < 0.5f - doubt) {
                return (Out)fminf(fmaxf(level, rough_least), rough_greatest);
            }
        }
        f64 value;
        if constexpr (KIND == affine) {
            value = weighted(bands, weights + output * BANDS) + offset;
        } else if constexpr (KIND == norm_) {
            value = sqrt(exact_square(bands, weights));
        } else {
            const f64 *bounds = weights + 2 * BANDS, sum = weighted(bands, weights + BANDS);
            const f64 below = sum < bounds[0] ? bounds[0] : sum;
            value = below != 0 ? weighted(bands, weights) / below : 0.0;
            value = value < bounds[1] ? bounds[1] : value > bounds[2] ? bounds[2] : value;
        }
        if constexpr (!ROUNDED) return (Out)value;
        const f64 level = floor((value - numbers[output]) / span * steps + 0.5);
        return (Out)fmin(fmax(level, least), greatest);
    };
    Pixels{values, nullptr}.transform<OUTPUTS>(size, among(blockIdx.x, gridDim.x), out, convert);
}
#endif

#if KERNEL_SQUARE_RANGE
// `ends` holds the least square's inverted bits and the greatest's bits, which sort as they do.
KERNEL square_range(const Pixel* values, const u8* valid, i64 size, const f64* __restrict__ center,
                    f64 margin, u64* ends) {
    f32 rough[UNROLLED];
#pragma unroll
    for (int band = 0; band < UNROLLED; band++) rough[band] = center[band];
    const f32 doubt = margin;
    f32 inner_low = 1e30f, inner_high = -1e30f;  // no square between these is an extreme
    u64 inverted_least = 0, greatest = 0;

    Pixels{values, valid}.each_valid(size, among(blockIdx.x, gridDim.x), [&](const Pixel* bands) {
        if constexpr (ESTIMATES) {
            const f32 square = rough_square(bands, rough);
            if (square > inner_low && square < inner_high) return;
            inner_low = fminf(inner_low, square + doubt);
            inner_high = fmaxf(inner_high, square - doubt);
        }
        const u64 bits = __double_as_longlong(exact_square(bands, center));
        inverted_least = max(inverted_least, ~bits);
        greatest = max(greatest, bits);
    });

    const auto larger = [](u64 a, u64 b) { return max(a, b); };
    inverted_least = block_reduce(inverted_least, larger);
    greatest = block_reduce(greatest, larger);
    if (threadIdx.x == 0) atomicMax(ends, inverted_least), atomicMax(ends + 1, greatest);
}
#endif

#if KERNEL_MOMENTS
typedef TOTAL Total;
typedef PARTIAL Partial;  // 32 bits for 8-bit pixels: the launcher keeps a thread's share small
constexpr int GROUP = BANDS < 4 ? BANDS : 4, GROUPS = (BANDS + GROUP - 1) / GROUP;

// Each row of the grid takes a group of bands, or a pair of groups for the products. Each block
// leaves its count, sums and products in a row of `partials`, so floats add in a fixed order.
KERNEL moments(const Pixel* values, const u8* valid, i64 size, const f64* __restrict__ origin, Total* partials) {
    const int rows = GROUPS > 1 ? blockIdx.y % GROUPS * GROUP : 0;
    const int columns = GROUPS > 1 ? blockIdx.y / GROUPS * GROUP : 0;
    Partial count = 0, sums[GROUP] = {}, products[GROUP][GROUP] = {};

    const auto measured = [&](const Pixel* bands, int band) -> Partial {
        if (band >= BANDS) return 0;
        if constexpr (HAS_LEVELS) return bands[band];
        else return widen(bands[band]) - origin[band];
    };
    Pixels{values, valid}.each_valid(size, among(blockIdx.x, gridDim.x), [&](const Pixel* bands) {
        count += 1;
#pragma unroll
        for (int i = 0; i < GROUP; i++) {
            const Partial value = measured(bands, rows + i);
            sums[i] += value;
#pragma unroll
            for (int j = 0; j < GROUP * PRODUCTS; j++) products[i][j] += value * measured(bands, columns + j);
        }
    });

    Total* row = partials + (i64)blockIdx.x * (1 + BANDS + BANDS * BANDS * PRODUCTS);
    const auto put = [&](Total value, bool wanted, int place) {
        value = block_reduce(value, [](Total a, Total b) { return a + b; });
        if (wanted && threadIdx.x == 0) row[place] = value;
    };
    put(count, blockIdx.y == 0, 0);
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
        const int band = rows + i;
        put(sums[i], band < BANDS && columns == 0, 1 + band);
#pragma unroll
        for (int j = 0; j < GROUP * PRODUCTS; j++) {
            put(products[i][j], band < BANDS && columns + j < BANDS, 1 + BANDS + band * BANDS + columns + j);
        }
    }
}
#endif

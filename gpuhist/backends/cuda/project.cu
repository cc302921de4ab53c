// Projections and moments. Sums run in band order with no FMA, exactly as on the CPU.
//
// Most cards are slow in float64. So 8- and 16-bit pixels are worked in integers where that is
// exact. Or they are first worked in float32, and again in float64 only where the estimate lies
// within its error bound of making a difference.

constexpr bool ESTIMATES = HAS_LEVELS && BANDS <= 16;
constexpr int UNROLLED = ESTIMATES || BANDS <= 4 ? BANDS : 1;

// Bounds an estimate's error, as a share of the sum of its terms' sizes: 2^-24 for each rounding.
INLINE f32 error_share() { return (BANDS + 12) * 0x1p-24f; }

INLINE f64 exact_square(const Pixel* bands, const f64* __restrict__ center) {
    f64 total = 0;
#pragma unroll UNROLLED
    for (int band = 0; band < BANDS; band++) {
        const f64 offset = widen(bands[band]) - center[band];
        total += offset * offset;
    }
    return total;
}

// Estimates squared distances to a point. Taking off its whole part first is exact, so the error
// stays a share of the distance itself, however near the pixel is.
struct RoughCenter {
    f32 whole[UNROLLED], fraction[UNROLLED];

    INLINE RoughCenter(const f64* __restrict__ center) {
#pragma unroll
        for (int band = 0; band < UNROLLED; band++) {
            whole[band] = rint(center[band]);
            fraction[band] = center[band] - whole[band];
        }
    }

    INLINE f32 square(const Pixel* bands) const {
        f32 total = 0;
#pragma unroll
        for (int band = 0; band < UNROLLED; band++) {
            const f32 offset = (f32)bands[band] - whole[band] - fraction[band];
            total = fmaf(offset, offset, total);
        }
        return total;
    }
};

#if KERNEL_PROJECT
enum Kind { affine, norm_, ratio };
typedef OUT Out;

// A row of weights. If they are WHOLE, they are also small enough for sums of 32 bits.
struct Weights {
    const f64* __restrict__ exact;
    i32 whole[UNROLLED];

    INLINE void read(const f64* __restrict__ row) {
        exact = row;
#pragma unroll
        for (int band = 0; band < UNROLLED; band++) whole[band] = WHOLE && ESTIMATES ? row[band] : 0;
    }

    INLINE i32 whole_sum(const Pixel* bands) const {
        i32 total = 0;
#pragma unroll
        for (int band = 0; band < UNROLLED; band++) total += whole[band] * (i32)bands[band];
        return total;
    }

    INLINE f64 sum(const Pixel* bands) const {
        if constexpr (WHOLE && ESTIMATES) return whole_sum(bands);
        f64 total = 0;
#pragma unroll UNROLLED
        for (int band = 0; band < BANDS; band++) total += exact[band] * widen(bands[band]);
        return total;
    }
};

// A sum in float32, with the sum of its terms' sizes.
struct Estimate {
    f32 value, size;

    INLINE void add(f32 weight, f32 term) {
        value = fmaf(weight, term, value);
        size = fmaf(fabsf(weight), fabsf(term), size);
    }

    // Whether its floor is sure. That of NaN or infinity never is.
    INLINE bool is_sure() const { return fabsf(value - floorf(value) - 0.5f) < fmaf(-error_share(), size, 0.5f); }
};

// `numbers` holds each output's low, then the rows of weights, then a ratio's floor, low and high.
// DIVISOR is 0, unless the levels are just whole sums divided by it and rounded.
KERNEL project(const Pixel* values, i64 size, const f64* __restrict__ numbers, f64 offset, f64 span,
               f64 steps, f64 gain, f64 least, f64 greatest, Out* out) {
    constexpr int ROWS = KIND == ratio ? 2 : OUTPUTS;
    const f64 *rows = numbers + OUTPUTS, *bounds = rows + ROWS * BANDS;
    const RoughCenter center(rows);
    Weights weights[ROWS];
    Estimate starts[ROWS];
    f32 gains[ROWS][UNROLLED];
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        weights[row].read(rows + row * BANDS);
        // The 1e-9 covers what float32 loses of a distance by underflow.
        starts[row] = {(f32)((offset - numbers[row]) * gain + 0.5),
                       (f32)((fabs(offset) + fabs(numbers[row]) + 1e-9) * fabs(gain) + 1)};
#pragma unroll
        for (int band = 0; band < UNROLLED; band++) gains[row][band] = rows[row * BANDS + band] * gain;
    }
    const f32 rough_gain = gain, rough_least = least, rough_greatest = greatest;

    const auto convert = [&](const Pixel* bands, bool, int output) -> Out {
        if constexpr (ESTIMATES && DIVISOR > 0) {
            constexpr i32 divisor = DIVISOR > 0 ? DIVISOR : 1;
            const i32 sum = weights[output].whole_sum(bands) + divisor / 2;
            return IS_SIGNED && sum < 0 ? ~(i32)((u32)~sum / divisor) : (i32)((u32)sum / divisor);
        } else if constexpr (ESTIMATES && ROUNDED && KIND != ratio) {
            Estimate place = starts[output];
            if constexpr (KIND == norm_) {
                const f32 square = center.square(bands);
                place.add(rough_gain, square * rsqrtf(square));  // NaN at 0
            } else {
#pragma unroll
                for (int band = 0; band < UNROLLED; band++) place.add(gains[output][band], bands[band]);
            }
            if (place.is_sure()) return (Out)fminf(fmaxf(floorf(place.value), rough_least), rough_greatest);
        }
        f64 value;
        if constexpr (KIND == affine) {
            value = weights[output].sum(bands) + offset;
        } else if constexpr (KIND == norm_) {
            value = sqrt(exact_square(bands, rows));
        } else {
            const f64 sum = weights[ROWS - 1].sum(bands), below = sum < bounds[0] ? bounds[0] : sum;
            value = below != 0 ? weights[0].sum(bands) / below : 0.0;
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
// The pixel with the highest score so far, as far as estimates can tell.
struct Leader {
    Pixel bands[UNROLLED] = {};
    f32 surely_lower = 0, surely_higher = 0;
    bool found = false;

    // Returns whether this is another colour, and too close to call.
    INLINE bool challenge(const Pixel* other, f32 score) {
        if (!found || score > surely_higher) {
            const f32 doubt = fmaf(3 * error_share(), fabsf(score), 1e-30f);  // of both estimates, and of underflow
            found = true, surely_lower = score - doubt, surely_higher = score + doubt;
#pragma unroll
            for (int band = 0; band < UNROLLED; band++) bands[band] = other[band];
        }
        bool differs = false;
#pragma unroll
        for (int band = 0; band < UNROLLED; band++) differs |= bands[band] != other[band];
        return differs && !(score < surely_lower);
    }
};

// `ends` holds the least square's inverted bits and the greatest's bits, which sort as they do.
// Where there are estimates, a thread measures only its two leaders and their close rivals.
KERNEL square_range(const Pixel* values, const u8* valid, i64 size, const f64* __restrict__ center, u64* ends) {
    u64 inverted_least = 0, greatest = 0;
    const auto measure = [&](const Pixel* bands) {
        const u64 bits = __double_as_longlong(exact_square(bands, center));
        inverted_least = max(inverted_least, ~bits);
        greatest = max(greatest, bits);
    };
    const RoughCenter rough(center);
    Leader closest, farthest;
    Pixels{values, valid}.each_valid(size, among(blockIdx.x, gridDim.x), [&](const Pixel* bands) {
        if constexpr (ESTIMATES) {
            const f32 square = rough.square(bands);
            if (-square < closest.surely_lower && square < farthest.surely_lower) return;
            const bool rivals_closest = closest.challenge(bands, -square);
            const bool rivals_farthest = farthest.challenge(bands, square);
            if (!rivals_closest && !rivals_farthest) return;
        }
        measure(bands);
    });
    if (closest.found) measure(closest.bands), measure(farthest.bands);

    const auto larger = [](u64 a, u64 b) { return max(a, b); };
    inverted_least = block_reduce(inverted_least, larger);
    greatest = block_reduce(greatest, larger);
    if (threadIdx.x == 0) atomicMax(ends, inverted_least), atomicMax(ends + 1, greatest);
}
#endif

// A band's value, from the origin unless sums are exact.
template <class Number>
INLINE Number measured(const Pixel* bands, int band, const f64* __restrict__ origin) {
    if (band >= BANDS) return 0;
    if constexpr (HAS_LEVELS) return bands[band];
    else return widen(bands[band]) - origin[band];
}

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

    Pixels{values, valid}.each_valid(size, among(blockIdx.x, gridDim.x), [&](const Pixel* bands) {
        count += 1;
#pragma unroll
        for (int i = 0; i < GROUP; i++) {
            const Partial value = measured<Partial>(bands, rows + i, origin);
            sums[i] += value;
#pragma unroll
            for (int j = 0; j < GROUP * PRODUCTS; j++) {
                products[i][j] += value * measured<Partial>(bands, columns + j, origin);
            }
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

#if KERNEL_WIDE_MOMENTS
typedef TOTAL Total;

// With many bands, a thread takes one entry of a row of `partials`, so neighbours read neighbouring
// bands. Each row of the grid takes a share of the pixels.
KERNEL wide_moments(const Pixel* values, const u8* valid, i64 size, const f64* __restrict__ origin, Total* partials) {
    constexpr i64 ENTRIES = 1 + BANDS + (i64)BANDS * BANDS * PRODUCTS;
    const i64 entry = among(blockIdx.x, gridDim.x).first;
    if (entry >= ENTRIES) return;
    // An entry sums a product of two factors. Each is a band, or 1 if its number is negative.
    const int row = (entry - 1) / BANDS - 1, column = (entry - 1) % BANDS;
    const Pixels pixels = {values, valid};
    Total total = 0;
    for (i64 i = blockIdx.y; i < size; i += gridDim.y) {
        const auto factor = [&](int band) { return band < 0 ? 1 : measured<Total>(values + i * BANDS, band, origin); };
        if (pixels.counts(i)) total += factor(row) * factor(column);
    }
    partials[blockIdx.y * ENTRIES + entry] = total;
}
#endif

// Labelling, alone or fused with 3 x 3 smoothing.
//
// A rule is `k` and up to three tables. Cuts: each image's thresholds. Centers, or scores: those,
// and the tables of their space. Lookup: the table of colours. Given: none, for pixels that are labels.

enum Rule { cuts, centers, scores, lookup, given };
enum Space { rgb_space, lab_space, opponent_space, texture_space };
constexpr int AXES = SPACE == texture_space ? 4 : 3;

struct Point {
    i32 at[4];
};

INLINE Point embed(u32 code, const u64* __restrict__ light, const i16* __restrict__ curves) {
    const i32 red = code >> 16, green = code >> 8 & 255, blue = code & 255;
    if constexpr (SPACE == lab_space) {
        const u64 xyz = light[red] + light[256 + green] + light[512 + blue];
        const i32 x = curves[(u16)xyz], y = curves[(u16)(xyz >> 16)], z = curves[(u16)(xyz >> 32)];
        return {58 * y / 500, x - y, (2 * (y - z) + 80000) / 5 - 16000};
    } else if constexpr (SPACE == opponent_space) {
        constexpr int ROW = 1021;
        return {curves[red + 2 * green + blue], curves[ROW + 255 + red - green], curves[2 * ROW + 510 + red + green - 2 * blue]};
    } else if constexpr (SPACE == texture_space) {
        return {curves[code >> 18], curves[64 + (code >> 12 & 63)], curves[128 + (code >> 6 & 63)], curves[192 + (code & 63)]};
    } else {
        return {64 * red, 64 * green, 64 * blue};
    }
}

// The label of the first row with the highest score. A warp's threads all read the same row.
INLINE u32 highest(const i64* __restrict__ rows, int k, Point point) {
    i64 best = -(1ll << 62);
    u32 label = 0;
#pragma unroll 1
    for (const i64* row = rows; row < rows + k * (2 + TERMS); row += 2 + TERMS) {
        i64 score = row[1];
        int product = 2 + AXES;
#pragma unroll
        for (int axis = 0; axis < AXES; axis++) {
            i64 factor = row[2 + axis];
#pragma unroll
            for (int other = axis; other < AXES && TERMS > AXES; other++) factor += row[product++] * point.at[other];
            score += factor * point.at[axis];
        }
        if (score > best) best = score, label = row[0];
    }
    return label;
}

// For the median of up to 8 classes, label n is held as n one bits. Codes sort as labels do, and
// the median is then a majority of each bit, which takes a few instructions for four pixels.
INLINE u32 code_of(u32 label) {
    return UNARY ? (1u << label) - 1 : label;
}

struct Classifier {
    const void* __restrict__ table;
    const u64* __restrict__ light;
    const i16* __restrict__ curves;
    int k, first_step;
    const u8* codes;
    const i32* integers;
    const f64* thresholds;

    // Every thread of the block must call this.
    INLINE Classifier(const void* table, const u64* light, const i16* curves, int k, i64 image)
        : table(table), light(light), curves(curves), k(k), first_step(k > 1 ? 1 << (31 - __clz(k - 1)) : 0) {
        if constexpr (RULE == cuts) {
            const f64* own = (const f64*)table + image * (k - 1);
            for (int i = threadIdx.x; i < 256; i += THREADS) {
                const f64 cut = i < k - 1 ? own[i] : __longlong_as_double(0x7ff0000000000000ll);
                if constexpr (sizeof(Pixel) == 1) {
                    __shared__ u8 of_byte[256];
                    int label = 1;
                    for (int j = 0; j < k - 1; j++) label += widen((Pixel)i) > own[j];
                    of_byte[i] = code_of(label), codes = of_byte;
                } else if constexpr (HAS_LEVELS) {
                    __shared__ i32 floors[256];
                    floors[i] = fmin(fmax(floor(cut), -1e6), 1e6), integers = floors;
                } else {
                    __shared__ f64 padded[256];
                    padded[i] = cut, thresholds = padded;
                }
            }
        } else if constexpr (RULE == centers) {
            __shared__ i32 points[3 * 255];
            for (int i = threadIdx.x; i < 3 * k; i += THREADS) points[i] = ((const i32*)table)[i];
            integers = points;
        }
        __syncthreads();
    }

    template <class T>
    INLINE u32 rank(const T* sorted, T value) const {
        int below = 0;
        for (int step = first_step; step; step /= 2) below += value > sorted[below + step - 1] ? step : 0;
        return code_of(below + 1);
    }

    INLINE u32 operator()(const Pixel* bands, bool is_valid) const {
        if (!is_valid) return 0;
        if constexpr (RULE == cuts && sizeof(Pixel) == 1) return codes[(u8)*bands];
        else if constexpr (RULE == cuts && HAS_LEVELS) return rank(integers, (i32)*bands);
        else if constexpr (RULE == cuts) return rank(thresholds, widen(*bands));
        else if constexpr (RULE == lookup) return ((const u8*)table)[color_code(bands)];
        else if constexpr (RULE == given) return code_of(*bands);
        else {
            const Point point = embed(color_code(bands), light, curves);
            if constexpr (RULE == scores) return highest((const i64*)table, k, point);
            else return 1 + nearest(integers, k, point.at[0], point.at[1], point.at[2]);
        }
    }
};

#if KERNEL_LABEL
KERNEL label(const Pixel* values, const u8* valid, const void* table, const u64* light, const i16* curves,
             i64 k, i64 size, i64 blocks, u8* out) {
    const i64 image = blockIdx.x / blocks;
    const Classifier classify(table, light, curves, k, image);
    Pixels{values, valid}.from(image * size).transform<1>(
        size, among(blockIdx.x % blocks, blocks), out + image * size,
        [&](const Pixel* bands, bool is_valid, int) { return (u8)classify(bands, is_valid); });
}
#endif

#if KERNEL_LABEL_3X3
// Below, a word is four neighbouring pixels, worked on side by side.
constexpr u32 ONES = 0x01010101u;

INLINE u32 pick(u32 mask, u32 yes, u32 no) { return (yes & mask) | (no & ~mask); }
INLINE u32 most_of(u32 a, u32 b, u32 c) { return (a & b) | (c & (a | b)); }

INLINE void order(u32& a, u32& b) {
    const u32 low = UNARY ? a & b : __vminu4(a, b);
    b ^= a ^ low;
    a = low;
}

INLINE void order(u32& a, u32& b, u32& c) { order(a, b), order(b, c), order(a, b); }

struct Three {
    u32 left, middle, right;

    INLINE u32 odd() const { return left ^ middle ^ right; }
    INLINE u32 most() const { return most_of(left, middle, right); }
    INLINE u32 all() const { return left & middle & right; }
};

INLINE u32 vote(Three above, Three row, Three below) {
    u32 v[9] = {above.left, above.middle, above.right, row.left, row.middle, row.right,
                below.left, below.middle, below.right};
    order(v[0], v[1], v[2]), order(v[3], v[4], v[5]), order(v[6], v[7], v[8]);
    order(v[0], v[3], v[6]), order(v[1], v[4], v[7]), order(v[2], v[5], v[8]);
    order(v[1], v[3]), order(v[5], v[7]), order(v[2], v[4], v[6]), order(v[2], v[3]), order(v[5], v[6]);

    u32 winner = v[4];
    if constexpr (MAJORITY) {
        u32 most = 0, run = 0, own = 0;
#pragma unroll
        for (int i = 0; i < 9; i++) {
            run = (i ? run & __vcmpeq4(v[i], v[i ? i - 1 : 0]) : 0) + ONES;
            const u32 leads = __vcmpgtu4(run, most) & ~__vcmpeq4(v[i], 0);
            winner = pick(leads, v[i], winner), most = pick(leads, run, most);
            own = pick(__vcmpeq4(v[i], row.middle), run, own);
        }
        winner = pick(__vcmpeq4(own, most), row.middle, winner);
    } else {
        // Zeros sort first, and every two of them move the lower median one place up.
#pragma unroll
        for (int i = 0; i < 4; i++) winner = pick(__vcmpeq4(v[2 * i + 1], 0), v[5 + i], winner);
    }
    return winner & ~__vcmpeq4(row.middle, 0);
}

INLINE u32 smoothed(Three above, Three row, Three below) {
    if constexpr (!UNARY) return vote(above, row, below);
    u32 bits;
    if ((above.all() & row.all() & below.all() & ONES) == ONES) {
        // Nine bits add up to ones + 2 (twos + more_twos) + 4 fours; keep those that reach 5.
        const Three odd = {above.odd(), row.odd(), below.odd()}, carry = {above.most(), row.most(), below.most()};
        const Three low = {odd.odd(), odd.most(), carry.odd()};
        bits = (carry.most() & (low.left | low.middle | low.right)) | low.all();
    } else {
        bits = vote(above, row, below);
    }
    bits -= bits >> 1 & 0x55555555u;
    bits = (bits & 0x33333333u) + (bits >> 2 & 0x33333333u);
    return (bits + (bits >> 4)) & 0x0f0f0f0fu;
}

// A block labels a tile and its halo into shared memory, then smooths it from there. Of each
// image's `height` rows, `rows` from `top` on are written.
KERNEL label_3x3(const Pixel* values, const u8* valid, const void* table, const u64* light, const i16* curves,
                 i64 k, i64 height, i64 width, i64 top, i64 rows, u8* out) {
    constexpr int RUNS = TILE_WIDTH / RUN, WORDS = TILE_WIDTH / 4, DEPTH = TILE_HEIGHT * WORDS / THREADS;
    __shared__ uint4 tile[TILE_HEIGHT + 2][RUNS + 2];

    const u32 across = (width + TILE_WIDTH - 1) / TILE_WIDTH, down = (rows + TILE_HEIGHT - 1) / TILE_HEIGHT;
    const i64 image = blockIdx.x / (across * down);
    const i64 left = (i64)(blockIdx.x % across) * TILE_WIDTH, first = (i64)(blockIdx.x / across % down) * TILE_HEIGHT;
    const Classifier classify(table, light, curves, k, image);
    const Pixels pixels = Pixels{values, valid}.from(image * height * width);
    const auto label_at = [&](i64 y, i64 x) -> u32 {
        if (y < 0 || y >= height || x < 0 || x >= width) return 0;
        return classify(pixels.values + (y * width + x) * BANDS, pixels.counts(y * width + x));
    };

    for (int i = threadIdx.x; i < (TILE_HEIGHT + 2) * RUNS; i += THREADS) {
        const i64 y = top + first - 1 + i / RUNS, x = left + i % RUNS * RUN;
        uint4& place = tile[i / RUNS][1 + i % RUNS];
        Run<u8, RUN> made = {};
        const bool inside = y >= 0 && y < height, whole = inside && x + RUN <= width;
        if (whole) {
            pixels.from(y * width + x).visit_run(
                [&](int j, const Pixel* bands, bool is_valid) { made.at[j] = classify(bands, is_valid); });
        }
        place = made.quads[0];
        if (inside && !whole) {
            for (int j = 0; x + j < width; j++) ((u8*)&place)[j] = label_at(y, x + j);
        }
    }
    for (int i = threadIdx.x; i < 2 * (TILE_HEIGHT + 2); i += THREADS) {
        const u32 label = label_at(top + first - 1 + i / 2, i % 2 ? left + TILE_WIDTH : left - 1);
        ((u32*)tile[i / 2])[i % 2 ? 4 + WORDS : 3] = i % 2 ? label : label << 24;
    }
    __syncthreads();

    const int word = threadIdx.x % WORDS, start = threadIdx.x / WORDS * DEPTH;
    const auto three = [&](int y) -> Three {
        const u32* words = (const u32*)tile[y] + 4 + word;
        return {__funnelshift_r(words[-1], words[0], 24), words[0], __funnelshift_r(words[0], words[1], 8)};
    };
    const i64 x = left + 4 * word;
    const int depth = x < width ? (int)min((i64)DEPTH, rows - first - start) : 0;
    const int columns = (int)min(4ll, width - x);
    i64 at = (image * rows + first + start) * width + x;
    Three above = three(start), row = three(start + 1);
#pragma unroll 2
    for (int y = 0; y < depth; y++, at += width) {
        const Three below = three(start + y + 2);
        const u32 labels = smoothed(above, row, below);
        if (columns == 4 && (u64)(out + at) % 4 == 0) {
            *(u32*)(out + at) = labels;
        } else {
            for (int j = 0; j < columns; j++) out[at + j] = labels >> 8 * j;
        }
        above = row, row = below;
    }
}
#endif

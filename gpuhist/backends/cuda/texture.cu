// Texture keys, as core/texture.py defines them. A block keeps a tile and its halo in shared memory.

constexpr int HALO = ROUGHNESS_RADIUS + 1, STEP_BITS = 21;
constexpr int DEPTH = TILE_HEIGHT * TILE_WIDTH / THREADS;  // rows of a column that a thread takes
static_assert(HALO <= RUN && TILE_WIDTH % RUN == 0 && THREADS % TILE_WIDTH == 0);

// A pixel's word holds red, green, blue and a count of one; for nodata it is 0.
INLINE u32 word_of(const Pixel* bands, bool is_valid) {
    return is_valid ? bands[0] | bands[1] << 8 | bands[2] << 16 | 1 << 24 : 0;
}

INLINE i32 brightness_of(u32 word) { return (word & 255) + 2 * (word >> 8 & 255) + (word >> 16 & 255); }

// The step in brightness, with a count of one above it; 0 unless both pixels are valid.
INLINE u32 step_between(u32 own, u32 other) {
    const i32 step = brightness_of(own) - brightness_of(other);
    return own && other ? max(step, -step) | 1 << STEP_BITS : 0;
}

// Sums of words, with 16 bits for each field.
struct ColorSums {
    u32 red_blue, green_count;

    INLINE void add_row(const u32* middle, u32 sign) {
#pragma unroll
        for (int x = -COLOR_RADIUS; x <= COLOR_RADIUS; x++) {
            red_blue += sign * (middle[x] & 0xff00ff), green_count += sign * (middle[x] >> 8 & 0xff00ff);
        }
    }
};

struct Ladder {
    i32 knee, per_octave;

    INLINE u32 level(i32 eighths) const {
        return (__float_as_uint((f32)(eighths + knee)) - __float_as_uint((f32)knee)) * per_octave >> 23;
    }

    INLINE u32 tint_level(i32 eighths) const { return eighths < 0 ? 31 - level(~eighths) : 32 + level(eighths); }
};

INLINE u32 key_of(ColorSums sums, u32 steps) {
    const i32 red = sums.red_blue & 0xffff, blue = sums.red_blue >> 16, green = sums.green_count & 0xffff;
    const u32 pixels = max(sums.green_count >> 16, 1u), pairs = max(steps >> STEP_BITS, 1u);
    // Lifted above 0, where division rounds down.
    const auto eighths = [&](i32 total) -> i32 { return PARTS * (total + 512 * pixels) / pixels - PARTS * 512; };
    const u32 brightness = Ladder{BRIGHTNESS_KNEE, BRIGHTNESS_PER_OCTAVE}.level(eighths(red + 2 * green + blue));
    const u32 redness = Ladder{REDNESS_KNEE, REDNESS_PER_OCTAVE}.tint_level(eighths(red - green));
    const u32 yellowness = Ladder{YELLOWNESS_KNEE, YELLOWNESS_PER_OCTAVE}.tint_level(eighths(red + green - 2 * blue));
    const u32 roughness = Ladder{ROUGHNESS_KNEE, ROUGHNESS_PER_OCTAVE}.level(steps % (1 << STEP_BITS) * PARTS / pairs);
    return brightness << 18 | redness << 12 | yellowness << 6 | min(roughness, 63u);
}

KERNEL texture_keys(const Pixel* values, const u8* valid, i64 height, i64 width, u8* __restrict__ out) {
    constexpr int RUNS = TILE_WIDTH / RUN + 2, STEP_ROWS = TILE_HEIGHT + 2 * ROUGHNESS_RADIUS;
    constexpr int STEP_COLUMNS = TILE_WIDTH + 2 * ROUGHNESS_RADIUS;
    __shared__ uint4 tile[TILE_HEIGHT + 2 * HALO][RUNS * RUN / 4];
    __shared__ u32 steps[STEP_ROWS][STEP_COLUMNS], row_sums[STEP_ROWS][TILE_WIDTH];

    const u32 across = (width + TILE_WIDTH - 1) / TILE_WIDTH;
    const i64 left = (i64)(blockIdx.x % across) * TILE_WIDTH, top = (i64)(blockIdx.x / across) * TILE_HEIGHT;
    const Pixels pixels = {values, valid};
    const auto at = [&](int y, int x) { return (u32*)tile[HALO + y] + RUN + x; };

    for (int i = threadIdx.x; i < (TILE_HEIGHT + 2 * HALO) * RUNS; i += THREADS) {
        u32* words = at(i / RUNS - HALO, (i % RUNS - 1) * RUN);
        const i64 y = top + i / RUNS - HALO, x = left + (i % RUNS - 1) * RUN, first = y * width + x;
        const bool inside = y >= 0 && y < height && x >= 0, whole = inside && x + RUN <= width;
        Run<u32, RUN> made = {};
        if (whole) {
            pixels.from(first).visit_run(
                [&](int j, const Pixel* bands, bool is_valid) { made.at[j] = word_of(bands, is_valid); });
        }
        store(made, words);
        if (inside && !whole) {
            for (int j = 0; x + j < width; j++) words[j] = word_of(values + 3 * (first + j), pixels.counts(first + j));
        }
    }
    __syncthreads();

    for (int i = threadIdx.x; i < STEP_ROWS * STEP_COLUMNS; i += THREADS) {
        const int y = i / STEP_COLUMNS - ROUGHNESS_RADIUS, x = i % STEP_COLUMNS - ROUGHNESS_RADIUS;
        const u32 own = *at(y, x);
        steps[i / STEP_COLUMNS][i % STEP_COLUMNS] = step_between(own, *at(y, x - 1)) + step_between(own, *at(y, x + 1)) +
                                                    step_between(own, *at(y - 1, x)) + step_between(own, *at(y + 1, x));
    }
    __syncthreads();

    for (int i = threadIdx.x; i < STEP_ROWS * TILE_WIDTH; i += THREADS) {
        u32 sum = 0;
#pragma unroll
        for (int j = 0; j <= 2 * ROUGHNESS_RADIUS; j++) sum += steps[i / TILE_WIDTH][i % TILE_WIDTH + j];
        row_sums[i / TILE_WIDTH][i % TILE_WIDTH] = sum;
    }
    __syncthreads();

    // Each thread slides both windows down its piece of a column.
    const int x = threadIdx.x % TILE_WIDTH, start = threadIdx.x / TILE_WIDTH * DEPTH;
    ColorSums colors = {};
    u32 window_steps = 0;
    for (int y = -COLOR_RADIUS; y < COLOR_RADIUS; y++) colors.add_row(at(start + y, x), 1);
    for (int y = 0; y < 2 * ROUGHNESS_RADIUS; y++) window_steps += row_sums[start + y][x];
    for (int y = start; y < start + DEPTH && top + y < height && left + x < width; y++) {
        colors.add_row(at(y + COLOR_RADIUS, x), 1), window_steps += row_sums[y + 2 * ROUGHNESS_RADIUS][x];
        const u32 key = key_of(colors, window_steps);
        u8* bytes = out + 3 * ((top + y) * width + left + x);
        bytes[0] = key >> 16, bytes[1] = key >> 8, bytes[2] = key;
        colors.add_row(at(y - COLOR_RADIUS, x), -1), window_steps -= row_sums[y][x];
    }
}

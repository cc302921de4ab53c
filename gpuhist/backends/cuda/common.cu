// Precedes every other file. The launcher defines PIXEL, BANDS, MASKED, THREADS and the kernel wanted.

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;
typedef float f32;
typedef double f64;
typedef PIXEL Pixel;

// Without the second bound, the assembler spills a few registers to fit one more block.
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, 1) void
#define INLINE __device__ __forceinline__

constexpr bool IS_FLOAT = Pixel(0.5) != 0;
constexpr bool IS_SIGNED = Pixel(-1) < Pixel(1);
constexpr bool HAS_LEVELS = !IS_FLOAT && sizeof(Pixel) <= 2;

// Narrow pixels are taken 16 at a time, which is a whole number of 16-byte loads.
constexpr int RUN = 16;
constexpr bool IN_RUNS = BANDS <= (HAS_LEVELS ? 4 : sizeof(Pixel) == 4);

template <class T>
INLINE f64 widen(T value) {
    return (f64)value;
}

// CuPy compiles with -ftz=true, under which a plain conversion loses subnormal numbers.
INLINE f64 widen(f32 value) {
    const u32 bits = __float_as_uint(value);
    if (bits & 0x7f800000u) return (f64)value;
    return (f64)(bits & 0x7fffffu) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}

// N values in registers. Index it with constants only, or it moves to local memory.
template <class T, int N>
union Run {
    static constexpr int QUADS = N * sizeof(T) / 16;
    uint4 quads[QUADS];
    u32 words[4 * QUADS];
    T at[N];
};

template <class T, int N>
INLINE Run<T, N> load(const T* __restrict__ from) {
    Run<T, N> run;
    const u32 skew = (u64)from % 16;
    if (skew == 0) {
#pragma unroll
        for (int i = 0; i < run.QUADS; i++) run.quads[i] = ((const uint4*)from)[i];
        return run;
    }
    // Aligned words, shifted into place. The run's two ends lie in words that reach outside it, and
    // perhaps outside the array, so they are read value by value. Together they fill one word.
    const int outside = skew % 4 / sizeof(T);
    const T* aligned = from - outside;
    Run<T, 16 / sizeof(T)> ends;
#pragma unroll
    for (int i = 0; i < 4 / (int)sizeof(T); i++) ends.at[i] = aligned[i < outside ? N + i : i];
    u32 low = ends.words[0];
#pragma unroll
    for (int i = 0; i < 4 * run.QUADS; i++) {
        const u32 high = i + 1 < 4 * run.QUADS ? ((const u32*)aligned)[i + 1] : ends.words[0];
        run.words[i] = __funnelshift_r(low, high, 8 * (skew % 4));
        low = high;
    }
    return run;
}

template <class T, int N>
INLINE void store(const Run<T, N>& run, T* __restrict__ to) {
    if ((u64)to % 16 == 0) {
#pragma unroll
        for (int i = 0; i < run.QUADS; i++) ((uint4*)to)[i] = run.quads[i];
    } else {
#pragma unroll
        for (int i = 0; i < N; i++) to[i] = run.at[i];
    }
}

// A thread's place among those that share an image.
struct Stride {
    i64 first, step;
};

INLINE Stride among(i64 block, i64 blocks) {
    return {block * THREADS + threadIdx.x, blocks * THREADS};
}

struct Pixels {
    const Pixel* __restrict__ values;
    const u8* __restrict__ valid;

    INLINE Pixels from(i64 pixel) const {
        return {values + pixel * BANDS, MASKED ? valid + pixel : valid};
    }

    INLINE bool counts(i64 pixel) const { return !MASKED || valid[pixel]; }

    // Calls visit(place in the run, bands, whether valid) for the first RUN pixels.
    template <class Visit>
    INLINE void visit_run(Visit visit) const {
        if constexpr (IN_RUNS) {
            const auto run = load<Pixel, RUN * BANDS>(values);
            Run<u8, RUN> mask = {};
            if constexpr (MASKED) mask = load<u8, RUN>(valid);
#pragma unroll
            for (int i = 0; i < RUN; i++) visit(i, run.at + i * BANDS, !MASKED || mask.at[i]);
        } else {
#pragma unroll
            for (int i = 0; i < RUN; i++) visit(i, values + i * BANDS, counts(i));
        }
    }

    // Calls visit(bands) for this thread's share of the valid pixels.
    template <class Visit>
    INLINE void each_valid(i64 size, Stride stride, Visit visit) const {
        const i64 runs = IN_RUNS ? size / RUN : 0;
        for (i64 run = stride.first; run < runs; run += stride.step) {
            from(run * RUN).visit_run([&](int, const Pixel* bands, bool is_valid) {
                if (is_valid) visit(bands);
            });
        }
        for (i64 i = runs * RUN + stride.first; i < size; i += stride.step) {
            if (counts(i)) visit(values + i * BANDS);
        }
    }

    // Stores convert(bands, whether valid, output) for each of a pixel's WIDTH outputs.
    template <int WIDTH, class Out, class Convert>
    INLINE void transform(i64 size, Stride stride, Out* __restrict__ out, Convert convert) const {
        constexpr bool in_runs = IN_RUNS && WIDTH * sizeof(Out) <= 3;
        const i64 runs = in_runs ? size / RUN : 0;
        if constexpr (in_runs) {
            for (i64 run = stride.first; run < runs; run += stride.step) {
                Run<Out, RUN * WIDTH> made;
                from(run * RUN).visit_run([&](int i, const Pixel* bands, bool is_valid) {
#pragma unroll
                    for (int j = 0; j < WIDTH; j++) made.at[i * WIDTH + j] = convert(bands, is_valid, j);
                });
                store(made, out + run * RUN * WIDTH);
            }
        }
        for (i64 i = runs * RUN + stride.first; i < size; i += stride.step) {
#pragma unroll
            for (int j = 0; j < WIDTH; j++) out[i * WIDTH + j] = convert(values + i * BANDS, counts(i), j);
        }
    }
};

// Every thread of the block must call this. Thread 0 gets the result, always in the same order.
template <class T, class Combine>
INLINE T block_reduce(T value, Combine combine) {
    __shared__ T of_warp[THREADS / 32];
    for (int offset = 16; offset; offset /= 2) {
        value = combine(value, __shfl_down_sync(0xffffffffu, value, offset));
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < THREADS / 32; warp++) value = combine(value, of_warp[warp]);
    }
    return value;
}

INLINE u32 color_code(const Pixel* bands) {
    return (u32)bands[0] << 16 | (u32)bands[BANDS / 2] << 8 | (u32)bands[BANDS - 1];
}

// The first of the nearest of k centres, given as x, y, z in turn.
INLINE int nearest(const i32* centers, int k, i32 x, i32 y, i32 z) {
    i32 least = 0x7fffffff, found = 0;
    for (int i = 0; i < k; i++) {
        const i32 dx = x - centers[3 * i], dy = y - centers[3 * i + 1], dz = z - centers[3 * i + 2];
        const i32 square = dx * dx + dy * dy + dz * dz;
        if (square < least) least = square, found = i;
    }
    return found;
}

// Counting. A stack of images shares a launch: `blocks` blocks in a row take one image.

// Holds back a count while the key stays the same, so that flat areas cost no atomics.
template <class Flush>
struct RunMerger {
    Flush flush;
    u32 key = 0, count = 0;

    INLINE RunMerger(Flush flush) : flush(flush) {}

    INLINE void add(u32 next) {
        if (next != key) finish();
        key = next;
        count++;
    }

    INLINE void finish() {
        if (count) flush(key, count);
        count = 0;
    }
};

INLINE u32 level_of(Pixel value) {
    constexpr u32 levels = sizeof(Pixel) == 1 ? 1 << 8 : 1 << 16;
    return (u32)((i32)value + (IS_SIGNED ? (i32)levels / 2 : 0));
}

#if KERNEL_COUNT_BYTES
// Each lane of a warp has a column of counters in its own bank, whatever the image holds.
KERNEL count_bytes(const Pixel* values, const u8* valid, i64 size, i64 blocks, i64* counts) {
    __shared__ u32 counters[256 * 32];
    for (int i = threadIdx.x; i < 256 * 32; i += THREADS) counters[i] = 0;
    __syncthreads();

    const i64 image = blockIdx.x / blocks;
    u32* column = counters + threadIdx.x % 32;
    const Pixels pixels = Pixels{values, valid}.from(image * size);
    pixels.each_valid(size, among(blockIdx.x % blocks, blocks), [&](const Pixel* value) {
        atomicAdd(column + 32 * level_of(*value), 1u);
    });
    __syncthreads();

    for (int level = threadIdx.x; level < 256; level += THREADS) {
        u64 total = 0;
        for (int lane = 0; lane < 32; lane++) total += counters[32 * level + (lane + level) % 32];
        if (total) atomicAdd((u64*)counts + 256 * image + level, total);
    }
}
#endif

#if KERNEL_COUNT_SLICES
// A division in float64 costs a dozen products, so it is made only at the very edge of a bin, or
// outside the bins. Adding 2^36 leaves the place in the low bits, in units of 2^-16.
INLINE u32 bin_of(f64 offset, f64 width, f64 inverse_width, i64 bins) {
    const u64 place = (u64)__double_as_longlong(offset * inverse_width + (0x1p36 + 0.5)) - __double_as_longlong(0x1p36);
    if (place >> 16 < (u64)bins && (u16)place != 0) return place >> 16;
    return fmin(fmax(offset / width + 0.5, 0.0), (f64)(bins - 1));
}

// More bins than shared memory holds: each block counts one slice of them. Blocks that run
// side by side read the same pixels, so all but one find them in the second-level cache.
KERNEL count_slices(const Pixel* values, const u8* valid, i64 size, i64 blocks, i64 bins, i64 slice,
                    f64 low, f64 width, i64* counts) {
    extern __shared__ u32 counters[];
    for (int i = threadIdx.x; i < slice; i += THREADS) counters[i] = 0;
    __syncthreads();

    const i64 slices = (bins + slice - 1) / slice, block = blockIdx.x / slices, image = block / blocks;
    const u32 first = blockIdx.x % slices * slice;
    const f64 inverse_width = 1 / width;
    RunMerger merger([&](u32 bin, u32 count) {
        if (bin - first < (u32)slice) atomicAdd(counters + (bin - first), count);
    });
    const Pixels pixels = Pixels{values, valid}.from(image * size);
    pixels.each_valid(size, among(block % blocks, blocks), [&](const Pixel* value) {
        if constexpr (BY_LEVEL) {
            merger.add(level_of(*value));
        } else {
            merger.add(bin_of(widen(*value) - low, width, inverse_width, bins));
        }
    });
    merger.finish();
    __syncthreads();

    for (int i = threadIdx.x; i < slice; i += THREADS) {
        if (counters[i]) atomicAdd((u64*)counts + bins * image + first + i, (u64)counters[i]);
    }
}
#endif

#if KERNEL_COUNT_COLORS
KERNEL count_colors(const Pixel* values, const u8* valid, i64 size, u32* table) {
    RunMerger merger([&](u32 code, u32 count) { atomicAdd(table + code, count); });
    Pixels{values, valid}.each_valid(size, among(blockIdx.x, gridDim.x), [&](const Pixel* bands) {
        merger.add(color_code(bands));
    });
    merger.finish();
}
#endif

#if KERNEL_COUNT_BUCKETS
constexpr u32 SLOTS = 2048, FREE = 0xffffffffu;

// An atomic of 64 bits in shared memory is a loop of attempts, and few values are a new extreme.
INLINE void raise_to(u64* greatest, u64 value) {
    if (value > *(volatile u64*)greatest) atomicMax(greatest, value);
}

INLINE void add_to(u64* bucket, u64 count, u64 inverted_least, u64 greatest) {
    atomicAdd(bucket, count);
    raise_to(bucket + 1, inverted_least);
    raise_to(bucket + 2, greatest);
}

// Whether the slot is this bucket's, which it becomes if it is free.
INLINE bool claim(u32* slot, u32 bucket) {
    u32 owner = *(volatile u32*)slot;
    if (owner == FREE) owner = atomicCAS(slot, FREE, bucket);
    return owner == FREE || owner == bucket;
}

// Images fill few buckets, so the first bucket to claim a slot in shared memory is kept there.
// Each sign has half of the slots, or values around zero would contend for them.
KERNEL count_buckets(const Pixel* values, const u8* valid, i64 size, u64 first, u64 last, u64 shift, u64* table) {
    __shared__ u32 owners[SLOTS], counts[SLOTS];
    __shared__ u64 inverted_least[SLOTS], greatest[SLOTS];
    for (u32 i = threadIdx.x; i < SLOTS; i += THREADS) {
        owners[i] = FREE, counts[i] = 0, inverted_least[i] = 0, greatest[i] = 0;
    }
    __syncthreads();

    Pixels{values, valid}.each_valid(size, among(blockIdx.x, gridDim.x), [&](const Pixel* bands) {
        const u64 bits = __double_as_longlong(widen(bands[BAND])), sign = 1ull << 63;
        const u64 key = bits > sign ? ~bits : bits | sign;  // -0 gets the key of 0
        if (key < first || key > last) return;
        const u32 bucket = (key - first) >> shift, slot = bucket % (SLOTS / 2) + (key & sign ? SLOTS / 2 : 0);
        if (!claim(owners + slot, bucket)) return add_to(table + 3 * bucket, 1, ~key, key);
        atomicAdd(counts + slot, 1u);
        raise_to(inverted_least + slot, ~key);
        raise_to(greatest + slot, key);
    });
    __syncthreads();

    for (u32 i = threadIdx.x; i < SLOTS; i += THREADS) {
        if (counts[i]) add_to(table + 3 * owners[i], counts[i], inverted_least[i], greatest[i]);
    }
}
#endif

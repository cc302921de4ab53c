// Median and majority in a square of side WINDOW, from running counts. Nodata (0) neither votes
// nor changes.
//
// A thread walks down a strip of RUN columns, and holds the votes in each column's window. At each
// step one row enters the windows and one leaves. A walk counts CLASSES classes, side by side in
// the fields of a few words; higher labels take further walks.

constexpr int RADIUS = WINDOW / 2, SPAN = RUN + 2 * RADIUS;
constexpr int FIELD_BITS = WINDOW * WINDOW < 256 ? 8 : 16, FIELDS = 32 / FIELD_BITS;
constexpr int WORDS = (CLASSES + FIELDS - 1) / FIELDS;
constexpr u32 FIELD_MAX = (1u << FIELD_BITS) - 1, ONES = 0xffffffffu / FIELD_MAX;

// Sums and differences may carry from field to field. That cancels in a whole window's votes.
struct alignas(WORDS > 2 ? 16 : 4 * WORDS) Votes {
    u32 words[WORDS];

    INLINE u32 field(int i) const { return words[i / FIELDS] >> (i % FIELDS * FIELD_BITS) & FIELD_MAX; }

    INLINE void operator+=(const Votes& other) {
#pragma unroll
        for (int i = 0; i < WORDS; i++) words[i] += other.words[i];
    }

    INLINE void operator-=(const Votes& other) {
#pragma unroll
        for (int i = 0; i < WORDS; i++) words[i] -= other.words[i];
    }
};

// A label votes for its own class; or, for a median, for each class up to its own.
INLINE Votes ballot_of(int label) {
    Votes ballot = {};
#pragma unroll
    for (int i = 0; i < CLASSES; i++) {
        const u32 vote = MAJORITY ? label == i + 1 : label >= i + 1;
        ballot.words[i / FIELDS] |= vote << (i % FIELDS * FIELD_BITS);
    }
    return ballot;
}

// A pixel's result so far. `votes` are the winner's; or, for a median, all that were cast.
struct Verdict {
    u32 winner, votes;
};

// Takes in the votes for the classes above `base`.
INLINE Verdict revised(Verdict verdict, const Votes& votes, u32 base, u32 own) {
    if constexpr (MAJORITY) {
#pragma unroll
        for (int i = 0; i < CLASSES; i++) {
            const u32 label = base + i + 1, count = votes.field(i);
            if (count + (label == own) > verdict.votes) verdict = {label, count};
        }
    } else {
        // The median is the number of classes with over half of the votes: the bias carries
        // just those into the top bit of their fields.
        if (base == 0) verdict.votes = votes.field(0);
        const u32 bias = (FIELD_MAX / 2 - verdict.votes / 2) * ONES, top_bits = ONES << (FIELD_BITS - 1);
#pragma unroll
        for (int i = 0; i < WORDS; i++) verdict.winner += __popc((votes.words[i] + bias) & top_bits);
    }
    if (own == 0) verdict.winner = 0;
    return verdict;
}

// The run from column `x` of a row, with zeros beyond the row's ends, or if it is not `present`.
template <class T>
INLINE Run<T, RUN> load_within(const T* row, i64 x, i64 width, bool present) {
    Run<T, RUN> run = {};
    if (!present) return run;
    if (x >= 0 && x + RUN <= width) return load<T, RUN>(row + x);
    const int first = max(-x, 0ll), end = min(width - x, (i64)RUN);
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        if (i >= first && i < end) run.at[i] = row[x + i];
    }
    return run;
}

template <class T>
INLINE void store_within(const Run<T, RUN>& run, T* row, i64 x, i64 width) {
    if (x + RUN <= width) return store(run, row + x);
    const int end = width - x;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        if (i < end) row[x + i] = run.at[i];
    }
}

// The part of one image that a thread smooths. The three arrays are indexed by the image's rows.
struct Strip {
    const u8* __restrict__ labels;
    u8* winners;
    u16* carried;  // each verdict's votes, from one walk to the next
    i64 height, width, x, first_row, end_row;

    // Moves the windows down, so that row `y` is their last. Returns the OR of the labels that enter.
    INLINE u32 slide(Votes (&windows)[RUN], const Votes* ballots, i64 y) const {
        const i64 gone = y - WINDOW;
        const bool enters = y >= 0 && y < height, leaves = gone >= max(first_row - RADIUS, 0ll) && gone < height;
        Votes change = {};  // of all columns so far: a window's is the difference of two of these
        u32 bits = 0;
        const auto take_run = [&](int start, bool has_edges) {
            const auto entering = load_within(labels + y * width, x - RADIUS + start, width, enters);
            const auto leaving = load_within(labels + gone * width, x - RADIUS + start, width, leaves);
            bits |= entering.words[0] | entering.words[1] | entering.words[2] | entering.words[3];
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                const int column = start + i;
                if (has_edges && column >= SPAN) continue;
                if (has_edges && column < RUN) windows[column] -= change;
                change += ballots[entering.at[i]];
                change -= ballots[leaving.at[i]];
                if (has_edges && column >= 2 * RADIUS) windows[column - 2 * RADIUS] += change;
            }
        };
        // Windows start in the first run and end in the last two. Any between are inside them all.
        constexpr int LAST_RUNS = 2 * RADIUS < RUN ? RUN : 2 * RADIUS / RUN * RUN;
        take_run(0, true);
#pragma unroll 1
        for (int start = RUN; start < LAST_RUNS; start += RUN) take_run(start, false);
#pragma unroll
        for (int start = LAST_RUNS; start < SPAN; start += RUN) take_run(start, true);
        return (u8)(bits | bits >> 8 | bits >> 16 | bits >> 24);
    }

    INLINE void decide(const Votes (&windows)[RUN], i64 y, u32 base, bool more_to_come) const {
        const auto own = load_within(labels + y * width, x, width, true);
        auto winner = load_within(winners + y * width, x, width, base > 0);
        auto votes = load_within(carried + y * width, x, width, base > 0);
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            const Verdict verdict = revised({winner.at[i], votes.at[i]}, windows[i], base, own.at[i]);
            winner.at[i] = verdict.winner, votes.at[i] = verdict.votes;
        }
        store_within(winner, winners + y * width, x, width);
        if (more_to_come) store_within(votes, carried + y * width, x, width);
    }

    // Counts the classes above `base`. Returns whether any higher ones may occur. Every walk finds
    // the same bound at the same row, so it knows which rows the one before it left unfinished.
    INLINE bool walk(const Votes* ballots, u32 base) const {
        Votes windows[RUN] = {};
        u32 bound = 1;  // no label met so far is higher
        for (i64 y = first_row - 2 * RADIUS; y < end_row; y++) {
            bound |= slide(windows, ballots - base, y + RADIUS);
            if (y >= first_row && bound > base) decide(windows, y, base, MORE_CLASSES && bound > base + CLASSES);
        }
        return MORE_CLASSES && bound > base + CLASSES;
    }
};

// Of each image's `height` rows, `rows` from `top` on are written, in strips of `depth` rows.
KERNEL smooth(const u8* labels, i64 images, i64 height, i64 width, i64 top, i64 rows, i64 depth, i64 classes,
              u16* carried, u8* out) {
    __shared__ Votes ballots[2 * 256];  // of the labels from -256 up, as a walk counts from its base
    for (int i = threadIdx.x; i < 2 * 256; i += THREADS) ballots[i] = ballot_of(i - 256);
    __syncthreads();

    const i64 across = (width + RUN - 1) / RUN, down = (rows + depth - 1) / depth;
    const i64 number = among(blockIdx.x, gridDim.x).first, image = number / (across * down);
    if (image >= images) return;
    const i64 first_row = top + number / across % down * depth, origin = (image * rows - top) * width;
    const Strip strip = {labels + image * height * width, out + origin, carried + origin, height, width,
                         number % across * RUN, first_row, min(first_row + depth, top + rows)};
    u32 base = 0;
    while (strip.walk(ballots + 256, base) && base + CLASSES < classes) base += CLASSES;
}

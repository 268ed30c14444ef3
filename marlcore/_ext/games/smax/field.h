/* The units as rows of numbers, for the length of one step, and how their bodies part. */

/* A vector may start at any unit's slot. */
enum { ROW = 2 * MAX_SIDE + 16, WORD = 32 };

/* Each unit that can still move has a slot, in the order of the units. */
typedef struct {
    float x[ROW], y[ROW], health[ROW], cooldown[ROW];
    float stride_x[ROW], stride_y[ROW]; /* How far it walks in a tick. */
    float radius[ROW];                  /* NaN for one that touches nobody. */
    float living[ROW];                  /* 1 or 0, as of the start of the tick. */
    float armed[ROW];                   /* 1 while it may yet hit its victim. */
    /* A bit for each slot whose body overlaps its own. */
    int32_t touching[2 * MAX_SIDE / WORD][ROW];
    int16_t unit[ROW], victim[ROW]; /* The victim is a slot. */
    int16_t slot[ROW];              /* [unit], or -1. */
    int ends[3];                    /* The slots of side s run from ends[s] to ends[s + 1]. */
} __attribute__((aligned(64))) Field;

typedef uint32_t Unsigned __attribute__((vector_size(sizeof(Ints)), aligned(4)));

VECTOR_INLINE Floats load(const float *at) { return *(const Floats *)at; }
VECTOR_INLINE void store(float *at, Floats values) { *(Floats *)at = values; }
VECTOR_INLINE Floats all(float value) { return value - (Floats){0}; }

static const int32_t LANE_NUMBERS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

static TARGET void fill_field(const Rules *rules, const Unit *units, Field *field) {
    int count = field->ends[0] = 0;
    for (int side = 0; side < 2; side++) {
        for (int i = rules->first[side]; i < rules->first[side] + rules->count[side]; i++) {
            const Unit *unit = units + i;
            int lives = unit->health > 0, takes_part = lives | rules->earlier;
            field->x[count] = unit->x;
            field->y[count] = unit->y;
            field->health[count] = unit->health;
            field->cooldown[count] = unit->cooldown;
            field->radius[count] = type_of(rules, unit)->radius;
            field->living[count] = lives;
            field->unit[count] = i;
            field->slot[i] = count | (takes_part - 1);
            count += takes_part;
        }
        field->ends[side + 1] = count;
    }
    float *blank[] = {field->x,        field->y,        field->health, field->cooldown,
                      field->stride_x, field->stride_y, field->living, field->armed};
    for (int row = 0; row < 8; row++) store(blank[row] + count, all(0));
    store(field->radius + count, all(NAN));
}

static TARGET void find_overlaps(Field *field) {
    int count = field->ends[2];
    for (int at = 0; at < count; at += LANES) {
        Floats x = load(field->x + at), y = load(field->y + at), radius = load(field->radius + at);
        for (int first = 0; first < count; first += WORD) {
            Ints bits = {0};
            Unsigned bit = (Unsigned)bits + 1;
            for (int j = first; j < count && j < first + WORD; j++, bit += bit) {
                Floats dx = x - field->x[j], dy = y - field->y[j], gap = radius + field->radius[j];
                bits |= (Ints)zero_unless(below(dx * dx + dy * dy, gap * gap), (Floats)bit);
            }
            /* A unit does not touch itself. */
            Ints own = *(const Ints *)LANE_NUMBERS + (at - first);
            if (at / WORD == first / WORD) bits &= ~(Ints)(1u << (Unsigned)own);
            *(Ints *)(field->touching[first / WORD] + at) = bits;
        }
    }
}

/* Each of two overlapping bodies backs away by half their overlap, and all do so at once. */
static TARGET void push_apart(Field *field) {
    int count = field->ends[2];
    float new_x[ROW], new_y[ROW];
    for (int at = 0; at < count; at += LANES) {
        Floats x = load(field->x + at), y = load(field->y + at), radius = load(field->radius + at);
        Floats push_x = {0}, push_y = {0};
        for (int first = 0; first < count; first += WORD) {
            Unsigned bits = *(const Unsigned *)(field->touching[first / WORD] + at);
            int length = count - first < WORD ? count - first : WORD;
            Mask done;
            /* In each round, every lane meets the first of the neighbours that it has left. */
            while (bits_of(done = ints_equal((Ints)bits, (Ints){0})) != (1 << LANES) - 1) {
                Unsigned lowest = bits & -bits;
                bits ^= lowest;
                Ints exponent = (Ints)__builtin_convertvector((Ints)lowest, Floats) >> 23;
                Ints other = (exponent - 127) & (WORD - 1);
                other = (Ints)zero_unless(~done, (Floats)other);
                Floats dx = x - gather(field->x + first, length, other);
                Floats dy = y - gather(field->y + first, length, other);
                Floats gap = radius + gather(field->radius + first, length, other);
                Floats excess = gap / (square_root(dx * dx + dy * dy) + 1e-6f) - 1;
                excess = zero_unless(~done & below(all(0), excess), excess);
                push_x += dx * excess;
                push_y += dy * excess;
            }
        }
        store(new_x + at, x + push_x / 2);
        store(new_y + at, y + push_y / 2);
    }
    for (int at = 0; at < count; at += LANES) {
        store(field->x + at, load(new_x + at));
        store(field->y + at, load(new_y + at));
    }
}

static TARGET void separate_units(const Rules *rules, Unit *units) {
    Field field;
    fill_field(rules, units, &field);
    find_overlaps(&field);
    push_apart(&field);
    for (int at = 0; at < field.ends[2]; at++) {
        units[field.unit[at]].x = field.x[at];
        units[field.unit[at]].y = field.y[at];
    }
}

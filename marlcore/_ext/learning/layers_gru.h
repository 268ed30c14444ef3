/* A gated recurrent unit (Cho et al., 2014) over a whole sequence, with torch's order of gates.
 * `memory` and the gradient by it are [envs * agents, padded size]. */

/* Within 3e-7 of the value. */
TARGET MC_INLINE vec NAMED(sigmoid)(vec x) {
    x = EITHER(x > 30, SPLAT(30.0f), x);
    x = -EITHER(x < -30, SPLAT(-30.0f), x);
    /* Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the low bits. */
    const vec shifted = MULTIPLY_ADD(x, SPLAT(1.44269504f), SPLAT(0x1.8p23f));
    const vec twos = shifted - 0x1.8p23f;
    vec rest = MULTIPLY_ADD(twos, SPLAT(-0.693359375f), x);
    rest = MULTIPLY_ADD(twos, SPLAT(2.12194440e-4f), rest);
    vec series = MULTIPLY_ADD(rest, SPLAT(1.0f / 720), SPLAT(1.0f / 120));
    series = MULTIPLY_ADD(series, rest, SPLAT(1.0f / 24));
    series = MULTIPLY_ADD(series, rest, SPLAT(1.0f / 6));
    series = MULTIPLY_ADD(series, rest, SPLAT(0.5f));
    series = MULTIPLY_ADD(series, rest, SPLAT(1.0f));
    series = MULTIPLY_ADD(series, rest, SPLAT(1.0f));
    const vec power = (vec)((((bits)shifted + 127) & 255) << 23);
    return 1 / MULTIPLY_ADD(series, power, SPLAT(1.0f));
}

TARGET static void NAMED(forget)(const gru_pass *pass, int64_t time, float *memory) {
    const int64_t of_env = pass->agents * padded(pass->size);
    for (int64_t env = 0; env < pass->envs; env++)
        if (pass->starts[time * pass->envs + env])
            memset(memory + env * of_env, 0, of_env * sizeof(float));
}

TARGET static void NAMED(gru_forward)(const gru_pass *pass, float *memory, float *outputs) {
    const int64_t width = padded(pass->size), slots = pass->envs * pass->agents;
    const int64_t inputs = pass->of_input.inputs;
    for (int64_t time = 0, first = 0, stop = 0; time < pass->steps; time++) {
        NAMED(forget)(pass, time, memory);
        while (stop < pass->count && pass->rows[stop] < (time + 1) * slots) stop++;
        for (int64_t count; (count = rows_of_tile(stop - first)); first += count) {
            const int64_t *rows = pass->rows + first, start = pass->keeps ? first : 0;
            float *gates = pass->gates + start * 3 * width, *from_memory = pass->tiles[1];
            float *before = pass->before + start * width, *recalled = pass->recalled + start * width;
            for (int64_t i = 0; i < count; i++)
                NAMED(copy)(memory + (rows[i] - time * slots) * width, width, before + i * width);
            const float *seen = NAMED(side_by_side)(pass->inputs, inputs, rows, count, pass->tiles[0]);
            NAMED(apply)(&pass->of_input, seen, inputs, count, 0, gates);
            NAMED(apply)(&pass->of_memory, before, width, count, 0, from_memory);
            for (int64_t i = 0; i < count; i++, gates += 3 * width, from_memory += 3 * width) {
                float *after = memory + (rows[i] - time * slots) * width;
                for (int64_t at = 0; at < 2 * width; at += LANES)
                    AT(gates + at) = NAMED(sigmoid)(AT(gates + at) + AT(from_memory + at));
                for (int64_t at = 0; at < width; at += LANES) {
                    vec share = AT(recalled + i * width + at) = AT(from_memory + 2 * width + at);
                    vec fresh = MULTIPLY_ADD(AT(gates + at), share, AT(gates + 2 * width + at));
                    AT(gates + 2 * width + at) = fresh = 2 * NAMED(sigmoid)(2 * fresh) - 1;
                    vec old = AT(before + i * width + at);
                    AT(after + at) = MULTIPLY_ADD(AT(gates + width + at), old - fresh, fresh);
                }
                NAMED(copy)(after, pass->size, outputs + rows[i] * pass->size);
            }
        }
    }
}

TARGET static void NAMED(gru_backward)(
    const gru_pass *pass, const float *by_outputs, float *by_memory, float *by_inputs
) {
    const int64_t width = padded(pass->size), slots = pass->envs * pass->agents;
    const int64_t inputs = pass->of_input.inputs;
    for (int64_t time = pass->steps - 1, stop = pass->count; time >= 0; time--) {
        int64_t earliest = stop;
        while (earliest > 0 && pass->rows[earliest - 1] >= time * slots) earliest--;
        for (int64_t count; (count = rows_of_tile(stop - earliest)); stop -= count) {
            const int64_t first = stop - count, *rows = pass->rows + first;
            const float *before = pass->before + first * width;
            float *by_seen = pass->tiles[1], *by_recalled = pass->tiles[2], *slope = pass->tiles[3];
            NAMED(gather)(by_outputs, pass->size, rows, count, slope);
            for (int64_t i = 0; i < count; i++) {
                const float *gates = pass->gates + (first + i) * 3 * width;
                const float *later = by_memory + (rows[i] - time * slots) * width;
                for (int64_t at = 0; at < width; at += LANES) {
                    const int64_t place = i * width + at, to = i * 3 * width + at;
                    vec reset = AT(gates + at), keep = AT(gates + width + at);
                    vec fresh = AT(gates + 2 * width + at), by_after = AT(slope + place) + AT(later + at);
                    vec by_fresh = by_after * (1 - keep) * (1 - fresh * fresh);
                    vec by_keep = by_after * (AT(before + place) - fresh) * keep * (1 - keep);
                    vec by_reset = by_fresh * AT(pass->recalled + first * width + place);
                    AT(by_seen + to) = AT(by_recalled + to) = by_reset * reset * (1 - reset);
                    AT(by_seen + to + width) = AT(by_recalled + to + width) = by_keep;
                    AT(by_seen + to + 2 * width) = by_fresh;
                    AT(by_recalled + to + 2 * width) = by_fresh * reset;
                    AT(slope + place) = by_after * keep;
                }
            }
            NAMED(differentiate)(&pass->of_memory, before, width, count, by_recalled, NULL, 1, slope);
            for (int64_t i = 0; i < count; i++)
                NAMED(copy)(slope + i * width, width, by_memory + (rows[i] - time * slots) * width);
            const float *seen = NAMED(side_by_side)(pass->inputs, inputs, rows, count, pass->tiles[0]);
            NAMED(differentiate)(&pass->of_input, seen, inputs, count, by_seen, NULL, 0, slope);
            if (by_inputs) NAMED(scatter)(slope, inputs, rows, count, by_inputs);
        }
        NAMED(forget)(pass, time, by_memory);
    }
}

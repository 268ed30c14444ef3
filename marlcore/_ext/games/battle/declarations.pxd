# What core.pyx uses of the C headers, which describe it.

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

from marlcore._ext.game cimport Rng


cdef extern from "battle.h" nogil:
    enum: GRID_SIZE, GRID_CELLS, MAX_SIDE, MAX_PLAYS
    enum: LEVEL_VOID, LEVEL_LOW, LEVEL_RAMP, LEVEL_HIGH
    enum: LAYER_GROUND, LAYER_STILTS, LAYER_AIR
    enum: WEAPON_DIRECT, WEAPON_LINE, WEAPON_BLAST, WEAPON_HEAL
    enum: PHASE_READY, PHASE_SECOND_HIT

    # Cython fills these four structs from dicts with the same keys.
    ctypedef struct UnitKind:
        float health, shield, armour, radius, speed, regeneration, range, range_slack
        float period, shot_speed, scan_range, sight, mask_range, cooldown_scale
        float damage[10]
        int weapon, windup, second_hit, layer, biological, planes, target_planes
        int type_bit[2]

    ctypedef struct ViewLayout:
        int all_health, own_health, own_position, last_action, pathing, height, ally_types
        int timestep, state_is_obs, state_last_action, state_timestep
        int type_bits, move_width, obs_size, state_size
        int shields[2]
        int other_width[2]

    ctypedef struct Lottery:
        int count
        int kind[10]
        int needs_company[10]
        double cumulative[10]
        double reflect_chance

    ctypedef struct Rules:
        int allies, enemies, actions, limit, stride, enemy_hunts, clips_reward, medivacs_surrender
        float rally_from[2]
        float rally_to[2]
        float crowd_radius[256]
        float largest_radius
        UnitKind kinds[10]
        ViewLayout view
        Lottery lottery

    ctypedef struct Episode:
        int present[2]
        int step_mul, heuristic_ai, heuristic_rest, use_unit_ranges
        float move_amount, min_attack_range, max_distance_x, max_distance_y
        int reward_sparse, reward_only_positive, reward_scale
        double reward_death_value, reward_win, reward_defeat, reward_negative_scale
        double reward_scale_rate

    ctypedef struct Terrain:
        const uint8_t* level
        const float* height
        const uint8_t* routes
        float low[2]
        float high[2]
        int has_cliffs

    ctypedef struct Status:
        int32_t clock, won, timed_out

    ctypedef struct Battle:
        Status* status
        int count
        float* health

    ctypedef struct Recruit:
        pass

    ctypedef struct Spiral:
        const int8_t* offsets
        int count

    ctypedef struct Verdict:
        double reward, max_reward, damage_reward
        bint decided

    ctypedef struct Play:
        Battle battle
        Episode episode
        const int64_t* actions
        bint repeated
        Rng* rng
        Verdict verdict

    ctypedef struct Kernels:
        const char* name
        void (*step)(Play*, int count) noexcept nogil
        void (*observe)(const Battle*, float* obs, uint8_t* masks, float* state) noexcept nogil

    const Kernels* choose_kernels(const Rules*)
    void bind_battle(
        Battle*, const Rules*, const Terrain*, const Episode*, Status*, float*, int32_t*)
    void fill_routes(const uint8_t* level, uint8_t* routes)
    void spawn(const Battle*, const Recruit* roster, const Spiral*, Rng*)
    void deploy(const Battle*, const Recruit* scene, int clock, Rng*)
    void note_strength(const Battle*, float* strength)
    Verdict judge_step(const Battle*, const float* strength_before)
    int heuristic_action(const Battle*, int agent, bint approach, bint legal)
    float obs_range(const Battle*, int agent)

# The scripted foragers. They see the whole field, form crews, and walk by the shortest way.

cdef enum:
    FAR = 1 << 30


cdef struct Crew:
    int size, cost  # the cost is the distance of its furthest member
    int[SIDES] members


cdef Crew gather(
    const Field* field, const Piece* food, const int* jobs, bint by_level
) noexcept nogil:
    """The nearest idle players, or the strongest, until they can lift the food; else cost FAR."""
    cdef Crew crew
    cdef bint[MAX_PIECES] taken
    cdef int i, rank, best, best_rank, strength = 0
    crew.size = crew.cost = 0
    for i in range(field.player_count):
        taken[i] = jobs[i] >= 0
    while strength < food.level:
        best, best_rank = -1, FAR
        for i in range(field.player_count):
            rank = distance(&field.players[i], food.row, food.col)
            rank -= by_level * field.players[i].level * (field.rows + field.cols)
            if not taken[i] and rank < best_rank:
                best, best_rank = i, rank
        if best < 0 or crew.size == SIDES:
            crew.cost = FAR
            break
        taken[best], crew.members[crew.size] = True, best
        crew.size += 1
        crew.cost = max(crew.cost, distance(&field.players[best], food.row, food.col))
        strength += field.players[best].level
    return crew


cdef void hand_out_jobs(const Field* field, int* jobs) noexcept nogil:
    """Give each player a food's slot or -1, starting with the food that can be lifted soonest."""
    cdef bint[MAX_PIECES] served
    cdef Crew crew, best
    cdef int i, chosen
    for i in range(field.player_count):
        jobs[i] = -1
    for i in range(field.food_slots):
        served[i] = field.foods[i].level == 0
    while True:
        chosen, best.cost = -1, FAR
        for i in range(field.food_slots):
            if not served[i]:
                crew = gather(field, &field.foods[i], jobs, False)
                if crew.cost == FAR:
                    crew = gather(field, &field.foods[i], jobs, True)
                if crew.cost < best.cost:
                    chosen, best = i, crew
        if chosen < 0:
            return
        served[chosen] = True
        for i in range(best.size):
            jobs[best.members[i]] = chosen


cdef int first_move(
    const Field* field, const Piece* player, const Piece* food, const uint8_t* blocked,
    uint8_t* moves, int32_t* queue,
) noexcept nogil:
    """Search breadth first for a free side of the food. `moves` and `queue` are scratch."""
    cdef int cell, row, col, move, reached, done = 0, queued = 1
    memcpy(moves, blocked, field.rows * field.cols)  # then the first move towards each cell
    queue[0] = player.row * field.cols + player.col
    moves[queue[0]] = LOAD
    while done < queued:
        cell = queue[done]
        for move in range(NORTH, LOAD):
            row, col = cell // field.cols + ROW_STEP[move], cell % field.cols + COL_STEP[move]
            reached = row * field.cols + col
            if within(row, field.rows) and within(col, field.cols) and not moves[reached]:
                moves[reached] = moves[cell] if done else move
                if distance(food, row, col) == 1:
                    return moves[reached]
                queue[queued] = reached
                queued += 1
        done += 1
    return NONE


cdef void choose_actions(
    const Field* field, int64_t* actions, uint8_t* blocked, uint8_t* moves, int32_t* queue
) noexcept nogil:
    """Players choose in turn, and keep out of the cells that the others hold or have chosen."""
    cdef int[MAX_PIECES] jobs
    cdef int i, action
    cdef const Piece* piece
    cdef const Piece* food
    hand_out_jobs(field, jobs)
    memset(blocked, 0, field.rows * field.cols)
    for i in range(field.food_slots + field.player_count):
        piece = &field.foods[i]
        if piece.level:
            blocked[piece.row * field.cols + piece.col] = True
    for i in range(field.player_count):
        piece = &field.players[i]
        if jobs[i] < 0:
            actions[i] = NONE
            continue
        food = &field.foods[jobs[i]]
        if distance(food, piece.row, piece.col) == 1:
            actions[i] = LOAD if crew_has_arrived(field, jobs, jobs[i]) else NONE
            continue
        actions[i] = action = first_move(field, piece, food, blocked, moves, queue)
        blocked[piece.row * field.cols + piece.col] = False
        blocked[(piece.row + ROW_STEP[action]) * field.cols + piece.col + COL_STEP[action]] = True


cdef bint crew_has_arrived(const Field* field, const int* jobs, int job) noexcept nogil:
    """Loading any sooner would only earn the penalty."""
    cdef int i
    cdef const Piece* food = &field.foods[job]
    for i in range(field.player_count):
        if jobs[i] == job and distance(&field.players[i], food.row, food.col) != 1:
            return False
    return True

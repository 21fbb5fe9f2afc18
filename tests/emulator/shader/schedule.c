/* Runs a dispatch: starts workgroups, interleaves their waves, and preempts them. */
#include <stdlib.h>
#include <string.h>

#include "shader.h"

#define TURN_INSTRUCTIONS 256
#define SLICE_INSTRUCTIONS 4096
#define ROUND_TICKS 10000 /* 100 us of the 100 MHz clock */

/* Shaders' time passes in rounds, so that a wait with a deadline ends alike on a fast and on a busy host. */
uint64_t shader_clock(const struct wave *wave)
{
    return wave->job->chip->rounds * ROUND_TICKS;
}

static size_t move_state(void *live, uint8_t *saved, size_t size, bool save)
{
    memcpy(save ? saved : live, save ? live : saved, size);
    return size;
}

static void move_group(const struct job *job, struct group *group, bool save)
{
    const struct kernel *kernel = &job->kernel;
    uint8_t *next = group->saved + move_state(group->lds, group->saved, kernel->lds_bytes, save);

    for (struct wave *wave = group->waves; wave < group->waves + group->wave_count; wave++) {
        if (wave->ended)
            continue;
        next += move_state(wave->vgprs, next, kernel->vgprs * kernel->lanes * sizeof(uint32_t), save);
        next += move_state(wave->sgprs, next, (kernel->sgprs + TRAP_SGPRS) * sizeof(uint32_t), save);
    }
}

void shader_job_preempt(struct job *job)
{
    const struct kernel *kernel = &job->kernel;
    size_t wave_bytes = (kernel->vgprs * kernel->lanes + kernel->sgprs + TRAP_SGPRS) * sizeof(uint32_t);
    struct group *group;

    TAILQ_FOREACH(group, &job->started, link) {
        if (!group->unit)
            continue;
        group->saved = allocate(kernel->lds_bytes + group->running * wave_bytes, 1);
        move_group(job, group, true);
        place_vacate(group);
        job->chip->departures++;
    }
    job->next_turn = NULL;
}

static void drop_group(struct job *job, struct group *group)
{
    if (group->unit)
        place_vacate(group);
    if (job->order.packet.private_bytes)
        for (unsigned i = 0; i < group->wave_count; i++)
            job->scratch_taken[group->waves[i].scratch_slot] = false;
    TAILQ_REMOVE(&job->started, group, link);
    free(group->saved);
    free(group);
    job->chip->departures++;
}

struct job *shader_job_new(struct shader_chip *chip, const struct shader_launch *launch)
{
    struct job *job = allocate(1, sizeof(*job));

    job->chip = chip;
    job->order = *launch;
    job->isa = chip->layout.isa;
    job->generation = chip->shape->generation;
    job->round = chip->rounds;
    job->departures = chip->departures - 1;
    job->scratch_taken = allocate(launch->scratch_waves, sizeof(bool));
    TAILQ_INIT(&job->started);
    return job;
}

void shader_job_free(struct job *job)
{
    if (!job)
        return;
    for (struct group *group = TAILQ_FIRST(&job->started), *next; group; group = next) {
        next = TAILQ_NEXT(group, link);
        drop_group(job, group);
    }
    free(job->scratch_taken);
    free(job);
}

/* Gives each wave a free slot of its XCC or engine, and takes none yet. */
static bool choose_scratch(const struct job *job, struct group *group, unsigned xcc)
{
    unsigned share = launch_scratch_share(job), chosen = 0;
    unsigned first = share * (job->generation == GFX9 ? xcc : group->engine);

    for (unsigned slot = first; slot < first + share && chosen < group->wave_count; slot++)
        if (!job->scratch_taken[slot])
            group->waves[chosen++].scratch_slot = slot;
    return chosen == group->wave_count;
}

/* Workgroup n goes to XCC n modulo their number, and there to each engine in turn. While that engine is full the
 * XCC starts nothing, whatever room its other engines have. */
static bool start_group(struct job *job, unsigned xcc)
{
    struct dispatcher *dispatcher = &job->dispatchers[xcc];
    uint64_t index = dispatcher->groups_started * job->order.xccs + xcc;
    bool needs_scratch = job->order.packet.private_bytes;

    if (index >= job->group_count)
        return false;
    struct group *group = launch_group(job, index);
    group->engine = dispatcher->next_engine;
    while (!job->chip->engines[job->order.first_xcc + xcc][group->engine].unit_count)
        group->engine = (group->engine + 1) % job->chip->layout.engines;
    if ((needs_scratch && !choose_scratch(job, group, xcc)) || !place_group(job, group)) {
        free(group);
        return false;
    }
    for (unsigned i = 0; needs_scratch && i < group->wave_count; i++)
        job->scratch_taken[group->waves[i].scratch_slot] = true;
    launch_waves(job, group);
    TAILQ_INSERT_TAIL(&job->started, group, link);
    dispatcher->groups_started++;
    dispatcher->next_engine = (group->engine + 1) % job->chip->layout.engines;
    return true;
}

/* A preempted workgroup goes back to its engine, but not to the same place there. */
static void fill_room(struct job *job)
{
    bool all_resident = true;
    struct group *group;

    job->departures = job->chip->departures;
    TAILQ_FOREACH(group, &job->started, link) {
        if (!group->unit && place_group(job, group)) {
            move_group(job, group, false);
            free(group->saved);
            group->saved = NULL;
        }
        all_resident &= group->unit != NULL;
    }
    for (bool started = all_resident; started;) {
        started = false;
        for (unsigned xcc = 0; xcc < job->order.xccs; xcc++)
            started |= start_group(job, xcc);
    }
}

static void fail(struct job *job, enum shader_outcome outcome, const struct wave *wave)
{
    job->result.outcome = outcome;
    job->result.pc = wave ? wave->pc : job->kernel.entry;
    if (wave)
        memcpy(job->result.encoding, wave->words, sizeof(job->result.encoding));
}

/* A wave that has ended is not waited for at a barrier. */
static void settle(struct group *group, struct wave *wave)
{
    if (wave->ended) {
        place_vacate_wave(wave);
        group->running--;
        wave->job->chip->departures++;
    }
    group->waiting += wave->at_barrier;
    if (group->waiting < group->running)
        return;
    group->waiting = 0;
    for (unsigned i = 0; i < group->wave_count; i++)
        group->waves[i].at_barrier = false;
}

/* Returns whether the job can go on. */
static bool take_turn(struct wave *wave, unsigned *instructions)
{
    enum step step = STEP_NEXT;

    for (unsigned i = 0; i < TURN_INSTRUCTIONS && step == STEP_NEXT; i++, ++*instructions)
        step = wave_step(wave);
    if (step == STEP_UNKNOWN || step == STEP_TRAP)
        fail(wave->job, step == STEP_TRAP ? SHADER_TRAP : SHADER_UNKNOWN_INSTRUCTION, wave);
    settle(wave->group, wave);
    return step == STEP_NEXT || step == STEP_YIELD;
}

static bool run_group(struct job *job, struct group *group, unsigned *instructions)
{
    for (struct wave *wave = group->waves; group->unit && wave < group->waves + group->wave_count; wave++)
        if (!wave->ended && !wave->at_barrier && !take_turn(wave, instructions))
            return false;
    job->next_turn = TAILQ_NEXT(group, link);
    if (!group->running) {
        drop_group(job, group);
        job->groups_done++;
    }
    return true;
}

/* The job with the shortest rounds sets the clock's pace, so that more jobs do not make it faster. */
static void begin_round(struct job *job)
{
    if (job->round == job->chip->rounds)
        job->chip->rounds++;
    job->round = job->chip->rounds;
    if (job->departures != job->chip->departures)
        fill_room(job);
    job->next_turn = TAILQ_FIRST(&job->started);
}

static bool prepare(struct job *job)
{
    const struct shader_launch *order = &job->order;
    bool exists = order->xccs && order->first_xcc + order->xccs <= job->chip->layout.xccs && job->chip->units_per_xcc;
    enum step step = exists ? launch_prepare(job) : STEP_UNKNOWN;

    if (step == STEP_UNKNOWN)
        fail(job, SHADER_BAD_LAUNCH, NULL);
    return step == STEP_NEXT;
}

struct shader_result shader_job_run(struct job *job)
{
    if (job->result.outcome != SHADER_RUNNING)
        return job->result;
    job->prepared = job->prepared || prepare(job);
    for (unsigned instructions = 0; job->prepared && instructions < SLICE_INSTRUCTIONS; instructions++) {
        if (job->groups_done == job->group_count) {
            job->result.outcome = SHADER_DONE;
            break;
        }
        if (!job->next_turn)
            begin_round(job);
        if (!job->next_turn || !run_group(job, job->next_turn, &instructions))
            break;
    }
    return job->result;
}

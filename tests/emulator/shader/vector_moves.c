/* Vector instructions that are no function of one lane's operands: moves between lanes and files, and packed pairs. */
#include "arithmetic.h"
#include "vector.h"

#define MOST_OFFSET 1024

static uint32_t lane_value(const struct wave *wave, unsigned name, unsigned lane)
{
    return name < VGPR ? (uint32_t)scalar_read(wave, name, U32) : vector_source(wave, name)[lane];
}

static enum step move(struct wave *wave, unsigned to, unsigned from)
{
    uint32_t *target = vector_target(wave, to), constant = lane_value(wave, from, 0);
    const uint32_t *source = from < VGPR ? NULL : vector_source(wave, from);

    FOR_EACH_LANE(lane, active_lanes(wave))
        target[lane] = source ? source[lane] : constant;
    return STEP_NEXT;
}

enum step move_nothing(struct wave *wave, const struct instruction *instruction)
{
    (void)wave, (void)instruction;
    return STEP_NEXT;
}

static enum step lane_to_scalar(struct wave *wave, const struct instruction *instruction, unsigned lane)
{
    scalar_write(wave, scalar_name(wave, instruction->target - VGPR), U32,
                 lane_value(wave, instruction->sources[0], lane));
    return STEP_NEXT;
}

static unsigned chosen_lane(const struct wave *wave, const struct instruction *instruction)
{
    return lane_value(wave, instruction->sources[1], 0) % wave->job->kernel.lanes;
}

enum step read_lane(struct wave *wave, const struct instruction *instruction)
{
    return lane_to_scalar(wave, instruction, chosen_lane(wave, instruction));
}

enum step read_first_lane(struct wave *wave, const struct instruction *instruction)
{
    return lane_to_scalar(wave, instruction, MAX(trailing_zeros(active_lanes(wave)), 0));
}

enum step write_lane(struct wave *wave, const struct instruction *instruction)
{
    vector_target(wave, instruction->target)[chosen_lane(wave, instruction)] =
        lane_value(wave, instruction->sources[0], 0);
    return STEP_NEXT;
}

enum step swap_vectors(struct wave *wave, const struct instruction *instruction)
{
    if (instruction->sources[0] < VGPR)
        return STEP_UNKNOWN;
    uint32_t *one = vector_target(wave, instruction->target), *other = vector_target(wave, instruction->sources[0]);

    FOR_EACH_LANE(lane, active_lanes(wave)) {
        uint32_t kept = one[lane];

        one[lane] = other[lane];
        other[lane] = kept;
    }
    return STEP_NEXT;
}

static unsigned relative(const struct wave *wave, unsigned name)
{
    return name + MIN(wave->special[M0], MOST_OFFSET);
}

enum step move_from_relative(struct wave *wave, const struct instruction *instruction)
{
    return move(wave, instruction->target, relative(wave, instruction->sources[0]));
}

enum step move_to_relative(struct wave *wave, const struct instruction *instruction)
{
    return move(wave, relative(wave, instruction->target), instruction->sources[0]);
}

enum step move_both_relative(struct wave *wave, const struct instruction *instruction)
{
    return move(wave, relative(wave, instruction->target), relative(wave, instruction->sources[0]));
}

enum step read_agpr(struct wave *wave, const struct instruction *instruction)
{
    return move(wave, instruction->target, instruction->sources[0] + AGPR - VGPR);
}

enum step write_agpr(struct wave *wave, const struct instruction *instruction)
{
    return move(wave, instruction->target + AGPR - VGPR, instruction->sources[0]);
}

enum step move_agpr(struct wave *wave, const struct instruction *instruction)
{
    return move(wave, instruction->target + AGPR - VGPR, instruction->sources[0] + AGPR - VGPR);
}

/* A constant has no second word. */
static uint32_t packed_word(const struct wave *wave, unsigned name, bool second, unsigned lane)
{
    return second && name >= SCALAR_NAMES && name < VGPR ? 0 : lane_value(wave, name + second, lane);
}

/* VOP3P has the upper result's choices of word and sign where VOP3 has its output scale and absolute values. */
static enum step packed(struct wave *wave, const struct instruction *instruction, float (*function)(const float *in))
{
    const unsigned words[2] = {instruction->high_halves,
                               instruction->output_scale | (instruction->high_halves & 8) >> 1};
    const unsigned signs[2] = {instruction->negated, instruction->absolute};

    FOR_EACH_LANE(lane, active_lanes(wave)) {
        float in[2][3];

        for (int half = 0; half < 2; half++)
            for (int i = 0; i < 3; i++)
                in[half][i] = to_F32(packed_word(wave, instruction->sources[i], words[half] >> i & 1, lane) ^
                                     (signs[half] >> i & 1) << 31);
        for (int half = 0; half < 2; half++) {
            float result = function(in[half]);

            vector_target(wave, instruction->target + half)[lane] =
                from_F32(instruction->clamp ? fminf(fmaxf(result, 0), 1) : result);
        }
    }
    return STEP_NEXT;
}

static float sum(const float *in)
{
    return in[0] + in[1];
}

static float product(const float *in)
{
    return in[0] * in[1];
}

static float fused(const float *in)
{
    return fmaf(in[0], in[1], in[2]);
}

enum step packed_add(struct wave *wave, const struct instruction *instruction)
{
    return packed(wave, instruction, sum);
}

enum step packed_multiply(struct wave *wave, const struct instruction *instruction)
{
    return packed(wave, instruction, product);
}

enum step packed_fma(struct wave *wave, const struct instruction *instruction)
{
    return packed(wave, instruction, fused);
}

enum step packed_move(struct wave *wave, const struct instruction *instruction)
{
    FOR_EACH_LANE(lane, active_lanes(wave)) {
        uint32_t low = packed_word(wave, instruction->sources[0], instruction->high_halves & 1, lane);
        uint32_t high = packed_word(wave, instruction->sources[1], instruction->high_halves & 2, lane);

        vector_target(wave, instruction->target)[lane] = low;
        vector_target(wave, instruction->target + 1)[lane] = high;
    }
    return STEP_NEXT;
}

#include "loader/usage.h"

#include <bpf/bpf.h>

#include "loader/maps.h"

static void free_running_count(const struct kernel *kernel, uint32_t place)
{
    bpf_map_update_elem(kernel->running_counts, &place, &(struct running_count){0}, BPF_ANY);
}

/* A row goes before its running count, or a late packet would take that place again. */
static bool read_row(const struct kernel *kernel, const struct row_key *key, bool removes,
                     struct row *row)
{
    uint32_t place = key->id % RUNNING_COUNTS;
    struct running_count running;
    bool is_there = bpf_map_lookup_elem(kernel->rows, key, row) == 0 && row->protocol;

    if (removes)
        bpf_map_delete_elem(kernel->rows, key);
    if (bpf_map_lookup_elem(kernel->running_counts, &place, &running) ||
        running.sandbox != key->sandbox || running.row != key->id)
        return is_there;
    row->amounts.sent += running.sent;
    if (removes)
        free_running_count(kernel, place);
    return is_there;
}

struct rows usage_rows(const struct kernel *kernel, uint64_t sandbox, uint32_t epoch, bool removes)
{
    uint64_t count = kernel_tally(kernel, sandbox).counts.rows;
    struct ARRAY(uint32_t) ids = {0};
    struct number_key key = number_key(sandbox);
    struct rows rows = {0};
    struct row row = {0};

    if (removes)
        bpf_map_delete_elem(kernel->meters, &key);
    for (uint64_t number = 0; number < count; number++) {
        uint32_t id = 0;

        key = row_number_key(epoch, number);
        bool is_new = bpf_map_lookup_elem(kernel->row_numbers, &key, &id) == 0;

        /* Two CPUs that meet a new destination at once each give its row a number. */
        ARRAY_EACH (known, &ids)
            is_new &= *known != id;
        if (is_new)
            ARRAY_ADD(&ids, id);
        if (removes)
            bpf_map_delete_elem(kernel->row_numbers, &key);
    }
    ARRAY_EACH (id, &ids)
        if (read_row(kernel, &(struct row_key){sandbox, *id}, removes, &row))
            ARRAY_ADD(&rows, row);
    free(ids.at);
    return rows;
}

static void free_if_rowless(const void *place, const void *value, void *arg)
{
    const struct kernel *kernel = arg;
    const struct running_count *running = value;
    struct row row;

    if (running->sandbox && running->tick &&
        bpf_map_lookup_elem(kernel->rows, &(struct row_key){running->sandbox, running->row}, &row))
        free_running_count(kernel, *(const uint32_t *)place);
}

void usage_prune_running_counts(const struct kernel *kernel)
{
    kernel_each_entry(kernel->running_counts, sizeof(uint32_t), sizeof(struct running_count),
                      free_if_rowless, (void *)kernel);
}

bool usage_meters(const struct kernel *kernel, uint64_t sandbox, struct meters *meters)
{
    struct number_key key = number_key(sandbox);

    *meters = (struct meters){0};
    return bpf_map_lookup_elem(kernel->meters, &key, meters) == 0;
}

int usage_add_meters(const struct kernel *kernel, uint64_t sandbox, const struct meters *meters)
{
    struct number_key key = number_key(sandbox);

    return bpf_map_update_elem(kernel->meters, &key, meters, BPF_ANY);
}

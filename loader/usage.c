#include "loader/usage.h"

#include <bpf/bpf.h>

#include "loader/maps.h"

struct rows usage_rows(const struct kernel *kernel, uint64_t sandbox, uint32_t epoch, bool removes)
{
    uint64_t count = kernel_tally(kernel, sandbox).counts.rows;
    struct ARRAY(uint32_t) ids = {0};
    struct number_key key = number_key(sandbox);
    struct rows rows = {0};
    struct row row;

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
    ARRAY_EACH (id, &ids) {
        if (!bpf_map_lookup_elem(kernel->rows, &(struct row_key){sandbox, *id}, &row) &&
            row.protocol)
            ARRAY_ADD(&rows, row);
        if (removes)
            bpf_map_delete_elem(kernel->rows, &(struct row_key){sandbox, *id});
    }
    free(ids.at);
    return rows;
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

/* The kernel's maps, in memory. These definitions take the place of libbpf's. */
#pragma once

#include <assert.h>
#include <bpf/bpf.h>

#include "base/array.h"
#include "loader/kernel.h"

enum {
    MAP_SANDBOXES = 1000, /* no descriptor of the process */
    MAP_ADDRESS_RULES,
    MAP_NAME_RULES,
    MAP_MORE_RULES,
    MAP_TALLIES,
    MAP_GRANTS,
    MAP_NAMES,
    MAP_LIMITS,
    MAP_METERS,
    MAP_ROWS,
    MAP_RUNNING_COUNTS,
    MAP_OLDER, /* a test sets its sizes */
    MAP_END,
};

static struct fake_map {
    size_t key_size, value_size;
    struct ARRAY(char *) entries; /* each a key and then its value */
} fake_maps[] = {
    {sizeof(uint64_t), sizeof(struct sandbox_config), {0}},
    {sizeof(struct address_rule_key), sizeof(struct kernel_rule), {0}},
    {NAME_RULE_KEY_SIZE, sizeof(struct kernel_rule), {0}},
    {sizeof(struct number_key), sizeof(struct kernel_rule), {0}},
    {sizeof(struct number_key), sizeof(struct tally), {0}},
    {sizeof(struct grant_key), sizeof(struct grant), {0}},
    {sizeof(struct name_key), sizeof(struct name), {0}},
    {sizeof(struct number_key), sizeof(struct limits), {0}},
    {sizeof(struct number_key), sizeof(struct meters), {0}},
    {sizeof(struct row_key), sizeof(struct row), {0}},
    {sizeof(uint32_t), sizeof(struct running_count), {0}},
    {0},
};

static const struct kernel fake_kernel = {
    .sandboxes = MAP_SANDBOXES,
    .address_rules = MAP_ADDRESS_RULES,
    .name_rules = MAP_NAME_RULES,
    .more_rules = MAP_MORE_RULES,
    .tallies = MAP_TALLIES,
    .grants = MAP_GRANTS,
    .names = MAP_NAMES,
    .limits = MAP_LIMITS,
    .meters = MAP_METERS,
    .rows = MAP_ROWS,
    .running_counts = MAP_RUNNING_COUNTS,
};

/* When it counts down to 0, that one write fails. */
static unsigned failing_write;

static inline struct fake_map *fake_map(int fd)
{
    return fd >= MAP_SANDBOXES && fd < MAP_END ? &fake_maps[fd - MAP_SANDBOXES] : NULL;
}

static inline char **fake_entry(struct fake_map *map, const void *key)
{
    for (size_t i = 0; map && key && i < map->entries.count; i++)
        if (memcmp(map->entries.at[i], key, map->key_size) == 0)
            return &map->entries.at[i];
    return NULL;
}

/* A trie's key is a number of bits, and then the bytes. */
static inline uint32_t fake_bits(const void *key)
{
    return *(const uint32_t *)key;
}

static inline char **fake_longest_prefix(struct fake_map *map, const uint8_t *key)
{
    char **longest = NULL;

    ARRAY_EACH (entry, &map->entries) {
        uint32_t bits = fake_bits(*entry), same = 0;

        while (same < bits && bits <= fake_bits(key) &&
               !(((uint8_t)(*entry)[4 + same / 8] ^ key[4 + same / 8]) & 0x80 >> same % 8))
            same++;
        if (same == bits && (!longest || bits > fake_bits(*longest)))
            longest = entry;
    }
    return longest;
}

static inline bool fake_is_trie(int fd)
{
    return fd == MAP_ADDRESS_RULES || fd == MAP_NAME_RULES;
}

int bpf_map_lookup_elem(int fd, const void *key, void *value)
{
    struct fake_map *map = fake_map(fd);
    char **entry = fake_is_trie(fd) ? fake_longest_prefix(map, key) : fake_entry(map, key);

    if (entry)
        memcpy(value, *entry + map->key_size, map->value_size);
    return entry ? 0 : -ENOENT;
}

int bpf_map_update_elem(int fd, const void *key, const void *value, __u64 flags)
{
    struct fake_map *map = must(fake_map(fd));

    (void)flags;
    if (failing_write && --failing_write == 0)
        return -ENOMEM;
    if (fake_is_trie(fd) && fake_bits(key) > 8 * (map->key_size - 4))
        return -EINVAL;
    if (!fake_entry(map, key))
        ARRAY_ADD(&map->entries,
                  memcpy(xcalloc(1, map->key_size + map->value_size), key, map->key_size));
    memcpy(*fake_entry(map, key) + map->key_size, value, map->value_size);
    return 0;
}

int bpf_map_delete_elem(int fd, const void *key)
{
    struct fake_map *map = must(fake_map(fd));
    char **entry = fake_entry(map, key);

    if (!entry)
        return -ENOENT;
    free(*entry);
    map->entries.count--;
    memmove(entry, entry + 1,
            (size_t)(map->entries.at + map->entries.count - entry) * sizeof(*entry));
    return 0;
}

int bpf_map_get_next_key(int fd, const void *key, void *next_key)
{
    struct fake_map *map = must(fake_map(fd));
    char **entry = fake_entry(map, key);
    size_t next = entry ? (size_t)(entry - map->entries.at) + 1 : 0;

    if (next == map->entries.count)
        return -ENOENT;
    memcpy(next_key, map->entries.at[next], map->key_size);
    return 0;
}

int bpf_map_lookup_batch(int fd, void *in_batch, void *out_batch, void *keys, void *values,
                         __u32 *count, const struct bpf_map_batch_opts *opts)
{
    struct fake_map *map = must(fake_map(fd));

    (void)in_batch, (void)out_batch, (void)opts;
    assert(map->entries.count <= *count);
    *count = (__u32)map->entries.count;
    for (size_t i = 0; i < *count; i++) {
        memcpy((char *)keys + i * map->key_size, map->entries.at[i], map->key_size);
        memcpy((char *)values + i * map->value_size, map->entries.at[i] + map->key_size,
               map->value_size);
    }
    return -ENOENT;
}

/* In all the maps that hold rulesets and grants. */
static inline size_t fake_rule_entries(void)
{
    size_t count = 0;

    for (int fd = MAP_ADDRESS_RULES; fd <= MAP_NAMES; fd++)
        count += fd == MAP_TALLIES ? 0 : fake_map(fd)->entries.count;
    return count;
}

static inline void fake_maps_clear(void)
{
    for (struct fake_map *map = fake_maps; map < fake_maps + COUNT(fake_maps); map++) {
        while (map->entries.count > 0)
            free(map->entries.at[--map->entries.count]);
        free(TAKE(map->entries.at));
    }
    failing_write = 0;
}

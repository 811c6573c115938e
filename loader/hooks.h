/*
 * The programs on one cgroup. They are attached without links, so that they live as long as the
 * cgroup, whatever becomes of the daemon or of the BPF filesystem.
 */
#pragma once

#include "loader/kernel.h"

/*
 * Attaches every hook, or swaps it with no gap for one that an earlier daemon attached. With a NULL
 * `config`, the cgroup keeps the one that it has.
 */
int hooks_attach(const struct kernel *kernel, int cgroup, bool own_netns,
                 const struct sandbox_config *config);
int hooks_detach(const struct kernel *kernel, int cgroup, uint64_t id);
/* The hooks, and the program of bpf/notes.h. */
int hooks_attach_broker(const struct kernel *kernel, int cgroup);
/* The program of bpf/hold.h, on a cgroup above containers. */
int hooks_attach_hold(const struct kernel *kernel, int cgroup);
int hooks_detach_hold(const struct kernel *kernel, int cgroup);
/* Whether every hook has a program of Postern's, of whatever version. */
bool hooks_are_whole(const struct kernel *kernel, int cgroup);
/* Puts a broker's cgroup under its sandbox's rules, grants and counts. */
int hooks_configure_broker(const struct kernel *kernel, uint64_t cgroup_id,
                           const struct sandbox_config *config);
/* False unless these maps enforce the cgroup. */
bool hooks_read_config(const struct kernel *kernel, uint64_t id, struct sandbox_config *config);
/* One atomic step. -ENOENT if the cgroup never had these maps' programs. */
int hooks_configure(const struct kernel *kernel, const struct sandbox_config *config);
/* Calls `visit` for each cgroup that these maps enforce. */
void hooks_each_config(const struct kernel *kernel,
                       void (*visit)(const struct sandbox_config *config, void *arg), void *arg);

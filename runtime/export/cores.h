/* Count the processor cores that this process may use, as runtime/cores.py does.
 * `root` is the folder that holds proc and sys, without its last slash. Needs _GNU_SOURCE. */

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PATH_BYTES = 4096, MOST_PROCESSORS = 8192 };

/* Read up to two integers from the start of a file. One that is not there reads as -1. */
static void read_integers(const char *folder, const char *name, long *first, long *second) {
  char path[2 * PATH_BYTES];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  int count = file ? fscanf(file, "%ld %ld", first, second) : 0;
  if (count < 1) *first = -1;
  if (count < 2) *second = -1;
  if (file) fclose(file);
}

/* Hardware threads of one core count once: a core is known by the first of its threads. */
static long cores_in_affinity_mask(const char *root) {
  cpu_set_t allowed[MOST_PROCESSORS / CPU_SETSIZE], cores[MOST_PROCESSORS / CPU_SETSIZE];
  if (sched_getaffinity(0, sizeof allowed, allowed)) return 1;
  CPU_ZERO_S(sizeof cores, cores);
  for (int index = 0; index < MOST_PROCESSORS; index++) {
    if (!CPU_ISSET_S(index, sizeof allowed, allowed)) continue;
    char folder[PATH_BYTES];
    long first, unused;
    snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%d/topology", root, index);
    read_integers(folder, "thread_siblings_list", &first, &unused);
    CPU_SET_S(first < 0 ? index : first, sizeof cores, cores);
  }
  return CPU_COUNT_S(sizeof cores, cores);
}

/* Limit `cores` by the quota of the cgroup `group`, and of each of its ancestors. */
static long limit_by_quotas(long cores, const char *root, int version, char *group) {
  for (;;) {
    char folder[PATH_BYTES];
    long quota, period, unused;
    snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, version == 1 ? "/cpu" : "", group);
    read_integers(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", &quota, &period);
    if (version == 1) read_integers(folder, "cpu.cfs_period_us", &period, &unused);
    if (quota > 0 && period > 0 && (quota - 1) / period < cores) cores = (quota - 1) / period + 1;
    char *slash = strrchr(group, '/');
    if (!slash) return cores;
    *slash = 0;
  }
}

static int usable_cores(const char *root) {
  long cores = cores_in_affinity_mask(root);
  char line[PATH_BYTES];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *file = fopen(line, "re");
  /* Each line is "number:controllers:group", with no controllers in version 2. */
  while (file && fgets(line, sizeof line, file)) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
    if (!group) continue;
    if (!*controllers) cores = limit_by_quotas(cores, root, 2, group);
    for (char *name; (name = strsep(&controllers, ","));)
      if (!strcmp(name, "cpu")) cores = limit_by_quotas(cores, root, 1, group);
  }
  if (file) fclose(file);
  return (int)cores;
}

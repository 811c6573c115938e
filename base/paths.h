/* Where Postern keeps things. */
#pragma once

#define POSTERN_VERSION "0.3.0"

#define PATH_ETC "/etc/postern"
#define PATH_CONFIG PATH_ETC "/postern.conf"
#define PATH_POLICIES PATH_ETC "/policies"
#define HOST_RESOLV_CONF "/etc/resolv.conf"
#define HOST_HOSTS "/etc/hosts"

#define PATH_RUN "/run/postern"
#define PATH_CONTROL PATH_RUN "/control.sock"
#define PATH_LOCK PATH_RUN "/daemon.pid"
#define PATH_STATE PATH_RUN "/sandboxes"
#define PATH_CREATED PATH_RUN "/created" /* links to the bundles that wait for their `start` */
#define PATH_RUNNING PATH_RUN "/running" /* the same for `exec`, until their `delete` */
#define PATH_INFO PATH_RUN "/info"
#define PATH_BROKERS PATH_RUN "/brokers"
#define PATH_VALUES PATH_RUN "/values" /* of the secrets that renew themselves */
#define PATH_BPFFS "/sys/fs/bpf"
#define PATH_PINS PATH_BPFFS "/postern"
#define PATH_SYSTEMD_RUNS "/run/systemd/system"
#define PATH_LOG "/var/log/postern"
#define PATH_DAEMON_LOG PATH_LOG "/daemon.log"
/* What is stored here outlives a reboot. */
#define PATH_LIB "/var/lib/postern"
#define PATH_ATTACHED PATH_LIB "/attached"
#define PATH_HELD PATH_LIB "/held"
#define PATH_KEPT PATH_LIB "/kept"
#define PATH_QUARANTINE PATH_LIB "/quarantine.json"
#define PATH_SECRETS PATH_LIB "/secrets"
/* Inside a container: where its policy is mounted. */
#define PATH_AGENT_POLICY "/etc/agent/egress-allowlist.txt"
#define PATH_AGENT_INFO "/dev/postern"

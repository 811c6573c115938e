"""Who is where in the lab."""

# Every address of these ranges answers, in the namespace that plays the internet.
PUBLIC_RANGES = ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "198.18.0.0/16",
                 "2001:db8::/33")
PRIVATE_RANGES = ("10.99.0.0/16", "fd99::/64")

API4, API6 = "198.51.100.10", "2001:db8:1::10"  # api.lab.test
WWW4, WWW6 = "198.51.100.20", "2001:db8:1::20"  # www.lab.test
CDN4, CDN6 = "198.51.100.30", "2001:db8:1::30"  # cdn.lab.test and *.cdn.lab.test
OFF4, OFF6 = "203.0.113.66", "2001:db8:2::66"  # off.lab.test, which no test lists
PRIVATE4, PRIVATE6 = "10.99.0.10", "fd99::10"  # private.lab.test

NSD4, NSD6 = "192.0.2.53", "2001:db8::53"
UPSTREAM4, UPSTREAM6 = "192.0.2.54", "2001:db8::54"  # tests/lab/enter puts it in resolv.conf
MARKER4 = "192.0.2.254"

# The two ends of the host's uplink, and the host on the sandboxes' bridge.
HOST4, HOST6 = "198.19.0.1", "2001:db8:8000::1"
ROUTER4, ROUTER6 = "198.19.0.2", "2001:db8:8000::2"
GATEWAY4, GATEWAY6 = "10.200.0.1", "fd00:200::1"

ECHO_PORT = 7
ECHO_PORTS = (ECHO_PORT, 7000, 7001)

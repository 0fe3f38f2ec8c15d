# Runs libvirt with none of the machine's state, in new mount and network namespaces. $1 is a
# folder for that state. The daemons get a PID namespace too, so that nothing of theirs outlives this.
set -eu
for dir in /etc/libvirt /var/lib/libvirt /var/log/libvirt /var/cache/libvirt /run/libvirt; do
  mkdir -p "$1$dir" "$dir"
  mount --bind "$1$dir" "$dir"
done
# Debian's libvirt looks this account up before it reads its config.
{ cat /etc/passwd; echo 'libvirt-qemu:x:64055:64055::/:/bin/false'; } >"$1/passwd"
{ cat /etc/group; echo 'libvirt-qemu:x:64055:'; } >"$1/group"
mount --bind "$1/passwd" /etc/passwd
mount --bind "$1/group" /etc/group
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
printf '%s\n' 'user = "root"' 'group = "root"' 'security_driver = "none"' 'namespaces = []' 'cgroup_controllers = []' >/etc/libvirt/qemu.conf
printf '%s\n' 'auth_unix_rw = "none"' 'auth_unix_ro = "none"' >/etc/libvirt/libvirtd.conf
exec unshare --pid --fork --kill-child unshare --mount-proc bash -c 'virtlogd -p /run/libvirt/log.pid & libvirtd -p /run/libvirt/daemon.pid & wait'

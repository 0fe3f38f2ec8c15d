# Prints one part of a node's evidence. It reads no file that holds a secret.
[ "$(id -u)" = 0 ] || root="sudo -n"
case $1 in
state) $root sh -xc 'imgbuild-firstboot status; systemctl --failed; ip address; ip route; df -h /var; free -m; uptime; date' 2>&1 ;;
journal) $root journalctl --no-pager --lines=30000 ;;
# With the API down the cluster's Secrets are unknown, so no log of an application is taken.
pods) $root sh -c 'tail -v -n 1000 /var/log/pods/kube-system_*/*/*.log 2>&1 || true' ;;
esac

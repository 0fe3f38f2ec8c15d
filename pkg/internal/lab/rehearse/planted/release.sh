# Commits the running OS with a broken kubelet, and sends the commit object to be signed.
set -e
data=/etc/imgbuild/rehearsal.data
[ -e $data ] || exit 0
read -r running host port <$data
tree=/run/rehearsal
mkdir -p $tree/usr/bin
printf '#!/bin/sh\necho "Error: this kubelet is broken on purpose"; exit 1\n' >$tree/usr/bin/kubelet
chmod -R 755 $tree
commit=$(ostree --repo=/ostree/repo commit --branch=rehearsal --tree=ref="$running" --tree=dir=$tree)
for _ in $(seq 60); do
	cat "/ostree/repo/objects/${commit:0:2}/${commit:2}.commit" >"/dev/tcp/$host/$port" && exec rm $data
	sleep 1
done

# Once the node has a certificate, puts the expired one in its place.
set -e
data=/etc/imgbuild/rehearsal.data
current=/var/lib/kubelet/pki/kubelet-client-current.pem
if [ -e $data ] && [ -e $current ]; then
	cat $data >$current
	rm $data
fi

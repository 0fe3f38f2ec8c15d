package initrd

import (
	"fmt"
	"os/exec"
)

// nodePrograms are the large files that every boot needs, in the order of their use, from the top of the deployment.
var nodePrograms = []string{"usr/bin/containerd", "usr/bin/imgbuild-firstboot", "usr/bin/kubelet"}

// decryptAhead has a sealed root's node programs read into the page cache while systemd starts, which keeps only one
// processor busy. Otherwise each program waits for its own decryption, page by page.
func decryptAhead() {
	cat := exec.Command("cat", nodePrograms...)
	cat.Args[0] = "@cat" // systemd spares such a process at the switch of root.
	cat.Dir = sysroot
	if err := cat.Start(); err != nil {
		fmt.Println("cannot read ahead:", err) // The boot is only slower.
	}
}

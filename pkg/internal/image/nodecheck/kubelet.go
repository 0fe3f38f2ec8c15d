package nodecheck

import (
	"maps"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	kubeletUnit      = "kubelet.service"
	kubeletDefaults  = "/etc/default/kubelet"
	kubeletDropInDir = "/etc/kubernetes/kubelet.conf.d"

	useKubeletDropIn = "put the keys in the cluster's pools/NAME.yaml, or in " + kubeletDropInDir + "/NAME.conf"
	useCredential    = "write the credential to " + nodeconfig.BootstrapKubeconfigPath + ", or use --cluster"
)

// agentFiles are written by the agent at each boot or join. Each has the way to get what the user is after.
var agentFiles = map[string]string{
	"/var/lib/kubelet/config.yaml":              useKubeletDropIn,
	kubeletDropInDir + "/50-imgbuild-pool.conf": "choose another name",
	"/var/lib/kubelet/imgbuild-flags.env":       "set KUBELET_EXTRA_ARGS in " + kubeletDefaults,
	"/etc/kubernetes/bootstrap-kubelet.conf":    useCredential,
}

func (c *checker) checkKubelet() {
	for _, file := range c.Files {
		switch {
		case path.Dir(file.Path) == kubeletDropInDir && path.Ext(file.Path) == ".conf" && file.hasText():
			c.checkKubeletDropIn(file)
		case strings.Contains(file.Text, "\nkind: KubeletConfiguration") || strings.HasPrefix(file.Text, "kind: KubeletConfiguration"):
			isStray := listed("/etc/kubernetes /etc/kubernetes/kubelet /etc/kubelet /var/lib/kubelet", path.Dir(file.Path))
			if isStray && agentFiles[file.Path] == "" && c.agentRuns() && !c.mentions(file.Path, file.Path) {
				c.refuse(file.Place, "the kubelet does not read "+file.Path, useKubeletDropIn)
			}
		}
	}
	if !c.agentRuns() {
		return
	}
	for name, remedy := range agentFiles {
		if file, found := c.file(name); found {
			c.refuse(file.Place, "imgbuild-firstboot replaces "+name, remedy)
		}
	}
	for _, file := range c.unitFiles() {
		command := parseUnit(file.Text).last("Service", "ExecStart")
		if unitOf(file) == kubeletUnit && command != "" && !strings.Contains(command, "KUBELET_IMGBUILD_ARGS") {
			c.refuse(file.Place, "this kubelet would run without the node's name, labels and address",
				"keep the image's ExecStart, and set KUBELET_EXTRA_ARGS in "+kubeletDefaults)
		}
	}
}

func (c *checker) checkKubeletDropIn(file File) {
	// The kubelet has more keys with each release, so this is no struct.
	var fields map[string]any
	if yaml.Unmarshal([]byte(file.Text), &fields) != nil || fields["apiVersion"] != "kubelet.config.k8s.io/v1beta1" ||
		fields["kind"] != "KubeletConfiguration" {
		c.report(file, problem.New("the kubelet does not start with a drop-in that is not a KubeletConfiguration",
			"write YAML that starts with 'apiVersion: kubelet.config.k8s.io/v1beta1' and 'kind: KubeletConfiguration'"))
		return
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		c.report(file, c.checkKubeletValue(key, fields[key]))
	}
}

// checkCredential leaves a credential that does not parse to the node, which also reads the files beside it.
func (c *checker) checkCredential() {
	file, found := c.file(nodeconfig.BootstrapKubeconfigPath)
	if !found || !file.hasText() {
		return
	}
	credential, _ := joinfile.Parse([]byte(file.Text), nil)
	if credential == nil {
		return
	}
	// A proxy on the node itself may listen there.
	if port, err := credential.CheckServerIsRemote(); err != nil && !c.mentions(":"+port, file.Path) {
		c.report(file, err)
	}
}

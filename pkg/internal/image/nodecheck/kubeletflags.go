package nodecheck

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

// removedFlags are found in old guides. Other unknown flags are accepted, since each release adds some.
const removedFlags = "container-runtime network-plugin network-plugin-mtu cni-bin-dir cni-conf-dir cni-cache-dir " +
	"docker-endpoint image-pull-progress-deadline dynamic-config-dir allow-privileged"

// laterRemovedFlags have the first Kubernetes without them, for those that imgbuild's oldest still has.
var laterRemovedFlags = map[string]string{
	"1.35": "pod-infra-container-image",
	"1.37": "application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace enable-load-reader " +
		"event-storage-age-limit event-storage-event-limit global-housekeeping-interval log-cadvisor-usage machine-id-file " +
		"storage-driver-buffer-duration storage-driver-db storage-driver-host storage-driver-password storage-driver-secure " +
		"storage-driver-table storage-driver-user",
}

func (i Image) hasLostFlag(name string) bool {
	for since, flags := range laterRemovedFlags {
		if listed(flags, name) {
			return !skew.MinorOf(i.Kubernetes).Before(skew.MinorOf(since))
		}
	}
	return listed(removedFlags, name)
}

// keysOfFlags are the keys of a KubeletConfiguration that these flags override.
var keysOfFlags = map[string]string{
	"cgroup-driver": "cgroupDriver", "resolv-conf": "resolvConf", "address": "address", "volume-plugin-dir": "volumePluginDir",
}

var (
	extraArgsInFile = regexp.MustCompile(`(?m)^[ \t]*KUBELET_EXTRA_ARGS[ \t]*=[ \t]*("(?:\\"|[^"])*"|'[^']*'|(?:\\\n|.)*)`)
	extraArgsInUnit = regexp.MustCompile(`(?m)^[ \t]*Environment=.*?("KUBELET_EXTRA_ARGS=[^"]*|KUBELET_EXTRA_ARGS=\S*)`)
	withoutQuoting  = strings.NewReplacer("\\\n", "", `\"`, "", `"`, "", "'", "", "KUBELET_EXTRA_ARGS=", "")
)

func (c *checker) checkKubeletFlags() {
	for _, file := range c.Files {
		var assignments [][]string
		if alias, needed := c.alias(file); file.Path == kubeletDefaults || needed && alias == kubeletDefaults {
			c.checkFlagsArrive(file)
			assignments = extraArgsInFile.FindAllStringSubmatch(file.Text, -1)
		} else if unitOf(file) == kubeletUnit {
			c.checkFlagsArrive(file)
			assignments = extraArgsInUnit.FindAllStringSubmatch(file.Text, -1)
		}
		if len(assignments) == 0 || !file.hasText() {
			continue
		}
		flags := parseFlags(assignments[len(assignments)-1][1])
		for _, name := range slices.Sorted(maps.Keys(flags)) {
			if err := c.checkKubeletFlag(name, flags[name]); err != nil {
				found := problem.At("", 0, "", err)
				c.report(file, problem.New("--"+name+": "+found.Cause, strings.Replace(found.Remedy, "remove the key", "remove the flag", 1)))
			}
		}
	}
}

var (
	exportedArgs = regexp.MustCompile(`(?m)^[ \t]*export[ \t]+KUBELET_`)
	unquotedArgs = regexp.MustCompile(`(?m)^[ \t]*Environment=KUBELET_EXTRA_ARGS=[^\s"']+[ \t]+-`)
	// otherArgs are the variables of kubeadm's unit and of older packages.
	otherArgs = regexp.MustCompile(`(?m)^[ \t]*(?:Environment=["']?)?(KUBELET_(?:KUBEADM_|CONFIG_|KUBECONFIG_)?ARGS)=`)
)

// checkFlagsArrive refuses the ways to write flags that systemd drops.
func (c *checker) checkFlagsArrive(file File) {
	if exportedArgs.MatchString(file.Text) {
		c.refuse(file.Place, "systemd skips a line of "+file.Path+", which is no shell script", "leave out export")
	}
	if unquotedArgs.MatchString(file.Text) {
		c.refuse(file.Place, "the kubelet would get only the first flag of KUBELET_EXTRA_ARGS", "put all after Environment= in double quotes")
	}
	if match := otherArgs.FindStringSubmatch(file.Text); match != nil && c.agentRuns() && !c.expands(match[1]) {
		c.refuse(file.Place, "the kubelet's unit does not read "+match[1], "name it KUBELET_EXTRA_ARGS")
	}
}

func (c Config) expands(variable string) bool {
	return c.mentions("$"+variable, "") || c.mentions("${"+variable, "")
}

// parseFlags returns the values of each flag, in their order.
func parseFlags(text string) map[string][]string {
	flags := map[string][]string{}
	words := strings.Fields(withoutQuoting.Replace(text))
	for i, word := range words {
		name, value, hasValue := strings.Cut(word, "=")
		if !hasValue && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			value = words[i+1]
		}
		if name, isFlag := strings.CutPrefix(name, "--"); isFlag {
			name = strings.ReplaceAll(name, "_", "-")
			flags[name] = append(flags[name], value)
		}
	}
	return flags
}

func (c *checker) checkKubeletFlag(name string, values []string) error {
	switch {
	case c.image.hasLostFlag(name):
		return problem.New("the kubelet no longer has this flag, and does not start with it", "remove the flag")
	case name == "node-labels":
		for pair := range strings.SplitSeq(strings.Join(values, ","), ",") {
			key, value, _ := strings.Cut(pair, "=")
			if err := label.Check(key, value); err != nil && pair != "" {
				return err
			}
		}
	case keysOfFlags[name] != "":
		return c.checkKubeletValue(keysOfFlags[name], values[len(values)-1])
	}
	return nil
}

// checkKubeletValue is the one rule for flags and for drop-ins.
func (c *checker) checkKubeletValue(key string, value any) error {
	// A node with a resolv.conf of its own has no stub there.
	if key == "resolvConf" && value == "/etc/resolv.conf" && c.has("/etc/resolv.conf") {
		return nil
	}
	return field.KubeletValue(key, value)
}

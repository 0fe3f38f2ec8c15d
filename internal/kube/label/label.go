// Package label knows which labels a node may put on itself.
package label

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// The prefixes of the labels that the agent makes from the image and the hardware.
const (
	ImagePrefix    = "imgbuild/"
	HardwarePrefix = "hardware.imgbuild/"
)

// The labels that give a Node its role.
const (
	WorkerRole       = "node-role.kubernetes.io/worker"
	ControlPlaneRole = "node-role.kubernetes.io/control-plane"
)

// kubeletKeys are the keys in Kubernetes' own domains that NodeRestriction admits.
var kubeletKeys = []string{
	"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch",
	"topology.kubernetes.io/zone", "topology.kubernetes.io/region",
	"failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region",
	"beta.kubernetes.io/os", "beta.kubernetes.io/arch", "beta.kubernetes.io/instance-type",
}

// Check says whether a label is well formed and a kubelet may set it.
func Check(key, value string) error {
	if err := CheckSyntax(key, value); err != nil {
		return err
	}
	if Restricted(key) {
		return problem.New(
			fmt.Sprintf("Kubernetes does not let a node give itself the label %q, and the kubelet would refuse to start", key),
			"put it in the labels column of the cluster's inventory, or use a key outside kubernetes.io and k8s.io; "+
				"workers of an imgbuild cluster get node-role.kubernetes.io/worker anyway")
	}
	return nil
}

// CheckCustom is Check for a label that a user chose, which cannot be one of the agent's.
func CheckCustom(key, value string) error {
	if err := CheckPrefix(key); err != nil {
		return err
	}
	return Check(key, value)
}

// CheckPrefix refuses the keys that imgbuild sets itself.
func CheckPrefix(key string) error {
	for _, prefix := range []string{ImagePrefix, HardwarePrefix} {
		if strings.HasPrefix(key, prefix) {
			return problem.New(
				fmt.Sprintf("%.100q starts with %s, which is kept for the labels that the node makes itself", key, prefix),
				"use another prefix, or none")
		}
	}
	return nil
}

// CheckSyntax checks only the form of a key and a value. Taints have the same.
func CheckSyntax(key, value string) error {
	const word = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
	if len(validation.IsQualifiedName(key)) > 0 {
		return problem.New(fmt.Sprintf("%.100q is not a valid key", key),
			"use "+word+", optionally after a lower-case domain and '/'")
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		return problem.New(fmt.Sprintf("%.100q is not a valid value for %q", value, key), "use "+word)
	}
	return nil
}

// Restricted reports whether Kubernetes keeps a node from giving itself this label.
func Restricted(key string) bool {
	domain, _, prefixed := strings.Cut(key, "/")
	within := func(parent string) bool { return domain == parent || strings.HasSuffix(domain, "."+parent) }
	if !prefixed || within("kubelet.kubernetes.io") || within("node.kubernetes.io") || slices.Contains(kubeletKeys, key) {
		return false
	}
	return within("kubernetes.io") || within("k8s.io")
}

// NeedsVouching reports whether a row with this label is only for a machine that an operator has
// vouched for. Every worker gets its role anyway.
func NeedsVouching(key string) bool { return key != WorkerRole && Restricted(key) }

var taintEffects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}

// ParseTaint reads "KEY[=VALUE]:EFFECT".
func ParseTaint(text string) (nodeconfig.Taint, error) {
	pair, effect, _ := strings.Cut(strings.TrimSpace(text), ":")
	if !slices.Contains(taintEffects, effect) {
		return nodeconfig.Taint{}, problem.New(fmt.Sprintf("%.100q does not end in a taint's effect", text),
			"write KEY[=VALUE]:EFFECT, where EFFECT is one of "+strings.Join(taintEffects, ", "))
	}
	key, value, _ := strings.Cut(pair, "=")
	return nodeconfig.Taint{Key: key, Value: value, Effect: effect}, CheckSyntax(key, value)
}

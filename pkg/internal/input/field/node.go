// Package field checks and normalises the values that can reach a node by more than
// one way: a blueprint, a flag or an Ignition config. Its errors are problems that the
// caller places in a file.
package field

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/text/problem"
)

// NodeName returns a host name as Kubernetes spells it, in lower case.
func NodeName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	// The name is also the value of the label kubernetes.io/hostname.
	if len(name) > validation.LabelValueMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", problem.New(fmt.Sprintf("%.100q is not a valid node name", text),
			"use at most 63 letters, digits, '-' and '.', with a letter or digit at each end")
	}
	if name == "localhost" || strings.HasPrefix(name, "localhost.") {
		return "", problem.New(fmt.Sprintf("%q is what every machine calls itself", text),
			"choose a name of its own, or give none and the node will choose")
	}
	return name, nil
}

var accountName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_.-]{0,31}$`)

// AccountName checks the name of a user or a group.
func AccountName(name string) (string, error) {
	if !accountName.MatchString(name) {
		return "", problem.New(fmt.Sprintf("%.100q is not a valid name for a user or a group", name),
			"use at most 32 letters, digits, '_', '.' and '-', starting with a letter or '_'")
	}
	return name, nil
}

// reservedKernelArguments tell the initramfs what to boot and how.
var reservedKernelArguments = []string{"ostree", "ignition.firstboot", "imgbuild.boot", "imgbuild.live", "imgbuild.from", "imgbuild.server", "--"}

// KernelArgument refuses an argument that would interfere with imgbuild's own, or arrive changed.
func KernelArgument(argument string) error {
	name, _, _ := strings.Cut(strings.Trim(argument, `"`), "=")
	if strings.ContainsAny(argument, `'\`) {
		return problem.New("GRUB would put a backslash before each single quote and backslash", `quote with " instead, or use a config file`)
	}
	if slices.Contains(reservedKernelArguments, name) {
		return problem.New(fmt.Sprintf("the kernel argument %q would change how the image finds and starts its OS", name), "remove it")
	}
	return nil
}

// EnabledUnit refuses a unit that must not start by itself.
func EnabledUnit(name string) error {
	if name == "kubelet.service" {
		return problem.New("the kubelet cannot run before the node has a credential",
			"do not enable it; imgbuild-firstboot starts it at each boot")
	}
	return nil
}

package blueprint

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/tomlfile"
)

// check reports all that can be known to be wrong without the built tree, and brings
// the values into their normal form.
func (r *reader) check(b *Blueprint) {
	r.Optional(&b.Name, matching(`^[\pL\pN][\pL\pN ._+-]{0,62}$`, "a valid name", "use at most 63 letters, digits, spaces, '.', '_', '+' and '-'"))
	r.Optional(&b.Version, matching(`^[0-9A-Za-z][0-9A-Za-z._+-]{0,62}$`, "a valid version", `write it as in "1.2.0"`))
	r.Optional(&b.Distro, knownDistro)
	r.distro = cmp.Or(r.distro, b.Distro, distro.Debian)
	r.Optional(&b.Architecture, knownArchitecture)
	r.Optional(&b.Board, matching("^"+RaspberryPi4+"$", "a board that imgbuild has firmware for", `use "`+RaspberryPi4+`", or remove the key for a machine with UEFI`))
	r.checkPackages(b.Packages)
	r.checkContainers(b.Containers)
	r.checkSystem(&b.Customizations)
	r.checkRPMKeys(&b.Customizations)
	r.checkAccounts(&b.Customizations)
	r.checkFiles(&b.Customizations)
	r.checkKubernetes(&b.Kubernetes)
	r.checkNode(b)
	r.separateSecretArguments(b)
	r.checkNetwork(&b.Network)
	r.checkProxy(&b.Proxy)
	r.checkInstall(&b.Install)
}

var knownDistro = matching("^("+strings.Join(distro.Names, "|")+")$", "a distribution that imgbuild builds", `use "`+strings.Join(distro.Names, `", "`)+`"`)

func matching(pattern, what, remedy string) tomlfile.Rule {
	expression := regexp.MustCompile(pattern)
	return func(text string) (string, error) {
		trimmed := strings.TrimSpace(text)
		if !expression.MatchString(trimmed) {
			return "", problem.New(fmt.Sprintf("%.100q is not %s", text, what), remedy)
		}
		return trimmed, nil
	}
}

// knownArchitecture gives osbuild's name for it.
func knownArchitecture(text string) (string, error) {
	name, err := cpuarch.Parse(text)
	return cpuarch.Of(name).Machine, err
}

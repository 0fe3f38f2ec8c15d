package joinfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/nodeconfig"
)

// MaxProfileSize also bounds how deep the TOML reader can recurse.
const MaxProfileSize = 16 << 10

var profileKeys = []string{
	"version", "name", "taints", "labels", "network.address", "network.gateway", "network.dns", "network.search", "network.interface",
	"network.vlan", "network.bond", "network.bond_mode", "network.keep_dhcp", "network.wifi_ssid", "network.wifi_password", "network.wifi_country",
}

// IsProfileName also holds for node.toml.txt, as Notepad saves it.
func IsProfileName(path string) bool {
	return strings.HasPrefix(strings.ToLower(filepath.Base(path)), "node.toml")
}

// Node is what a Profile says, checked and normalised.
type Node struct {
	Name    string
	Labels  map[string]string
	Taints  []nodeconfig.Taint
	Network *nodeconfig.Network
}

// ParseProfile reads a node.toml.
func ParseProfile(data []byte) (*Node, error) {
	data, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxProfileSize {
		return nil, problem.New("the file is larger than the limit of "+humanize.IBytes(MaxProfileSize), "check that it is the file you meant")
	}
	var file Profile
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&file)
	if file.Version != nil && *file.Version != ProfileVersion {
		return nil, problem.Errorf("version: this release reads version 1, not %d", *file.Version).WithRemedy("use a newer image")
	}
	if err != nil {
		return nil, explainTOML(err)
	}
	var problems problem.List
	check := func(field string, err error) {
		if err != nil {
			problems.Add(problem.At("", 0, field, err))
		}
	}
	profile := &Node{Name: strings.ToLower(file.Name), Labels: file.Labels}
	if profile.Name != "" {
		check("name", label.CheckNodeName(profile.Name))
	}
	for _, key := range slices.Sorted(maps.Keys(file.Labels)) {
		check("labels", label.CheckCustom(key, file.Labels[key]))
	}
	for _, text := range file.Taints {
		taint, err := label.ParseTaint(text)
		check("taints", err)
		profile.Taints = append(profile.Taints, taint)
	}
	if file.Network != nil {
		network, faults := netconf.Check(nodeconfig.Network(*file.Network))
		for _, fault := range faults {
			check("network."+fault.Field, fault)
		}
		profile.Network = &network
	}
	return profile, problems.Err()
}

func explainTOML(err error) error {
	var unknown *toml.StrictMissingError
	var malformed *toml.DecodeError
	switch {
	case errors.As(err, &unknown):
		var problems problem.List
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			key := strings.Join(e.Key(), ".")
			problems.Add(problem.Problem{File: fmt.Sprint("line ", line), Field: key, Cause: "unknown key",
				Remedy: problem.KeyRemedy(key, profileKeys)})
		}
		return problems
	case errors.As(err, &malformed):
		line, _ := malformed.Position()
		err = fmt.Errorf("line %d: %w", line, err)
	}
	return problem.Errorf("%w", err).WithRemedy("put values, and keys with a dot or a slash, in \"straight quotes\", and name and taints above [labels]")
}

package source

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/nodeconfig"
)

// maxProfileSize also bounds how deep the TOML reader can recurse.
const maxProfileSize = 16 << 10

var profileKeys = []string{
	"version", "name", "taints", "labels", "network.address", "network.gateway", "network.dns", "network.interface",
	"network.vlan", "network.bond", "network.bond_mode", "network.keep_dhcp", "network.wifi_ssid", "network.wifi_password", "network.wifi_country",
}

func readProfile(volume fs.FS, name string) (*state.Profile, error) {
	data, err := detect.ReadFile(volume, name)
	if err != nil {
		return nil, err
	}
	if data, err = textfile.Decode(data); err != nil {
		return nil, err
	}
	if len(data) > maxProfileSize {
		return nil, problem.New("the file is larger than the limit of "+humanize.IBytes(maxProfileSize), "check that it is the file you meant")
	}
	var file joinfile.Profile
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&file)
	if file.Version != nil && *file.Version != joinfile.ProfileVersion {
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
	profile := &state.Profile{Name: strings.ToLower(file.Name), Labels: file.Labels}
	if profile.Name != "" {
		check("name", identity.CheckName(profile.Name))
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

package clusterdir

import (
	"maps"
	"path/filepath"
	"strconv"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/cluster/manifest"
)

// Spec compiles the whole directory. Its error lists every problem.
func (c *Cluster) Spec() (clusterspec.Spec, error) {
	spec, _, err := c.Compile()
	return spec, err
}

// Compile is Spec with notices of what was passed over.
func (c *Cluster) Compile() (spec clusterspec.Spec, notices problem.List, err error) {
	var problems problem.List
	spec, err = c.settings.complete()
	problems.Add(err)
	spec.FleetKeys, err = c.FleetKeys()
	problems.Add(err)

	machines, err := inventory.ReadDir(c.dir)
	problems.Add(err)
	spec.Inventory, notices = machines.Rows, machines.Notices
	spec.Setups = setupColumns(machines)
	var skipped problem.List
	spec.Pools, skipped, err = readPools(filepath.Join(c.dir, poolsDir))
	problems.Add(err)
	notices = append(notices, skipped...)
	problems.Add(machines.CheckAgainst(spec))

	spec.Manifests, skipped, err = manifest.ReadDir(filepath.Join(c.dir, manifestsDir))
	problems.Add(err)
	notices = append(notices, skipped...)
	if !spec.Network.NoPlugin {
		problems.Add(manifest.CheckNoNetworkAddOn(filepath.Join(c.dir, manifestsDir), spec.Manifests))
	}
	if len(problems) == 0 {
		if _, err := spec.Encode(); err != nil {
			problems.Add(problem.At(c.dir, 0, "", err))
		}
	}
	if err := problems.Err(); err != nil {
		return clusterspec.Spec{}, notices, err
	}
	return spec, notices, nil
}

// Inventory reads that alone, and holds it against the cluster's settings.
func (c *Cluster) Inventory() (inventory.File, error) {
	var problems problem.List
	machines, err := inventory.ReadDir(c.dir)
	problems.Add(err)
	spec := c.settings.spec
	spec.Pools, _, err = readPools(filepath.Join(c.dir, poolsDir))
	problems.Add(err)
	problems.Add(machines.CheckAgainst(spec))
	return machines, problems.Err()
}

// complete adds what Open leaves out, so that it cannot keep an admin from a running cluster.
func (s settings) complete() (clusterspec.Spec, error) {
	var problems problem.List
	if err := checkPortIsFree(s.spec.Cluster.Endpoint); err != nil {
		problems.Add(problem.At(s.path, s.endpointLine, keyEndpoint, err))
	}
	problems.Add(s.flagProblems)
	spec := s.spec
	var err error
	spec.CABundle, err = s.readBundle()
	problems.Add(err)
	return spec, problems.Err()
}

// Check compiles a directory, and also reads the files that only some commands need. Unlike
// Open and Spec in turn, it goes on after a mistake in cluster.toml.
func Check(dir string) (spec clusterspec.Spec, notices problem.List, err error) {
	c, err := open(dir)
	if c == nil {
		return spec, nil, err
	}
	var problems problem.List
	problems.Add(err)
	spec, notices, err = c.Compile()
	problems.Add(err)
	_, err = c.Revocations()
	problems.Add(err)
	if c.ca != nil && !absent(filepath.Join(dir, secretsDir)) {
		_, err = c.ControlPlaneFiles()
		problems.Add(err)
		_, err = c.FleetKey()
		problems.Add(err)
	}
	return spec, notices, problems.Err()
}

// CheckSettings checks the text of a cluster.toml, and the CA bundle beside it.
func CheckSettings(path string, text []byte) (clusterspec.Spec, error) {
	var problems problem.List
	parsed, err := parseSettings(path, text)
	problems.Add(err)
	spec, err := parsed.complete()
	problems.Add(err)
	return spec, problems.Err()
}

// setupColumns returns the value of clusterspec.Spec.Setups.
func setupColumns(file inventory.File) map[string]map[string]string {
	if len(file.Rows) == 0 {
		return nil
	}
	setups := map[string]map[string]string{}
	for _, machine := range file.Machines() {
		network := machine.Network
		columns := map[string]string{
			"gateway":    network.Gateway,
			"dns":        strings.Join(network.DNS, " "),
			"bond":       strings.Join(network.Bond, " "),
			"bond_mode":  network.BondMode,
			"install_to": machine.InstallTo,
			"butane":     strings.Join(machine.Butane, ", "),
		}
		if network.VLAN != 0 {
			columns["vlan"] = strconv.Itoa(network.VLAN)
		}
		if machine.Diskless {
			columns["install_to"] = "none"
		}
		maps.DeleteFunc(columns, func(_, text string) bool { return text == "" })
		if len(columns) > 0 {
			setups[machine.Name] = columns
		}
	}
	return setups
}

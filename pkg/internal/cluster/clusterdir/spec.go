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
	spec, _, notices, err = c.compile()
	return spec, notices, err
}

// compile pins new charts, unless the directory has a mistake.
func (c *Cluster) compile() (spec clusterspec.Spec, objects *manifest.Set, notices problem.List, err error) {
	var problems problem.List
	spec, err = c.settings.complete()
	problems.Add(err)
	spec.Trust = c.trust()
	spec.ReleaseKeys, err = c.RotatedReleaseKeys()
	problems.Add(err)
	spec.FleetKeys, err = c.FleetKeys()
	problems.Add(err)
	machines, err := inventory.ReadDir(c.dir)
	problems.Add(err)
	spec.Inventory, notices = machines.Rows, machines.Notices
	spec.Setups = setupColumns(machines)
	var skipped problem.List
	spec.Pools, skipped, err = readPools(c.settings.beside(poolsDir))
	problems.Add(err)
	notices = append(notices, skipped...)
	problems.Add(machines.CheckAgainst(spec))
	problems.Add(c.settings.checkAddressesAreFree(machines))

	objects = manifest.NewSet()
	notices = append(notices, c.settings.unusedPools(machines.Rows)...)
	sharedLock, err := c.settings.addShared(objects, spec.Registries)
	problems.Add(err)
	objects.AddDir(c.settings.beside(manifestsDir))
	lock, err := c.settings.renderCharts(objects, spec.Registries)
	problems.Add(err)
	spec.Manifests, skipped, err = objects.Manifests()
	problems.Add(err)
	notices = append(notices, skipped...)
	if !spec.Network.NoPlugin {
		problems.Add(objects.CheckNoNetworkAddOn())
	}
	c.moveServiceAddresses(spec.Manifests)
	if len(problems) == 0 {
		if _, _, err := spec.Split(); err != nil {
			problems.Add(problem.At(c.dir, 0, "", err))
		}
	}
	if len(problems) == 0 {
		problems.Add(lock.Save(c.HandOver))
		if sharedLock != nil {
			problems.Add(sharedLock.Save(c.HandOver))
		}
	}
	if err := problems.Err(); err != nil {
		return clusterspec.Spec{}, objects, notices, err
	}
	return spec, objects, notices, nil
}

func (s settings) beside(name string) string { return filepath.Join(filepath.Dir(s.path), name) }

// ImagesToShip returns the container images that the OS must hold for the directory.
func (c *Cluster) ImagesToShip() ([]string, error) {
	if !c.settings.shipImages {
		return nil, nil
	}
	return c.Images()
}

// Images returns the container images that the manifests and charts name.
func (c *Cluster) Images() ([]string, error) {
	_, objects, _, err := c.compile()
	if err != nil {
		return nil, err
	}
	return objects.Images()
}

// Registries returns those of the directory, as far as their files can be read. Compile reports the rest.
func (c *Cluster) Registries() []clusterspec.Registry {
	registries, _ := c.settings.readRegistries()
	return registries
}

// Inventory reads that alone, and holds it against the cluster's settings.
func (c *Cluster) Inventory() (inventory.File, error) {
	var problems problem.List
	machines, err := inventory.ReadDir(c.dir)
	problems.Add(err)
	spec := c.settings.spec
	spec.Hosts = c.settings.outlineHosts()
	spec.Pools, _, err = readPools(c.settings.beside(poolsDir))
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
	problems.Add(s.lateProblems)
	spec := s.spec
	var err error
	spec.CABundle, err = readBundle(s.caBundle)
	problems.Add(err)
	spec.Registries, err = s.readRegistries()
	problems.Add(err)
	spec.Hosts, err = s.readHosts()
	problems.Add(err)
	spec.Backups, err = s.readBackups()
	problems.Add(err)
	return spec, problems.Err()
}

// Check compiles a directory, and also reads the files that only some commands need. Unlike
// Open and Spec in turn, it goes on after a mistake in cluster.toml.
// shipped are the container images that the blueprints name.
func Check(dir string, shipped ...string) (spec clusterspec.Spec, notices problem.List, err error) {
	c, err := open(dir)
	if c == nil {
		return spec, nil, err
	}
	var problems problem.List
	problems.Add(err)
	spec, objects, notices, err := c.compile()
	problems.Add(err)
	if err == nil {
		notices = append(notices, objects.Advice(spec.AddOns, c.settings.shipImages, shipped)...)
	}
	if c.settings.shipImages {
		_, err = objects.Images()
		problems.Add(err)
	}
	_, err = c.Revocations()
	problems.Add(err)
	if c.ca != nil && !absent(filepath.Join(dir, secretsDir)) {
		_, err = c.ControlPlaneFiles()
		problems.Add(err)
		_, err = c.FleetKey()
		problems.Add(err)
		problems.Add(c.Sealing().checkSealingKey())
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
			clusterspec.ColumnGateway:  network.Gateway,
			clusterspec.ColumnDNS:      strings.Join(network.DNS, " "),
			clusterspec.ColumnBond:     strings.Join(network.Bond, " "),
			clusterspec.ColumnBondMode: network.BondMode,
			"install_to":               machine.InstallTo,
			"butane":                   strings.Join(machine.Butane, ", "),
		}
		if network.VLAN != 0 {
			columns[clusterspec.ColumnVLAN] = strconv.Itoa(network.VLAN)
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

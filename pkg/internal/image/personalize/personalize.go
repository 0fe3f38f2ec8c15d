// Package personalize turns the config flags into the Ignition config of an image. Site data
// belongs to one cluster or one machine, may be secret, and stays out of the cache.
package personalize

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// maxKeyFile is the size of the largest --ssh-key file.
const maxKeyFile = 256 << 10

// Options are the config flags, as they were typed.
type Options struct {
	// Cluster is a cluster directory.
	Cluster string
	// Configs are Butane and Ignition files, in the order in which they are merged.
	Configs []string
	// FilesDir is where the local includes of Configs start, in place of each file's own folder.
	FilesDir string
	// Labels are "KEY=VALUE", or several of those with commas between them.
	Labels  []string
	JoinURL string
	Name    string
	Address string
	Gateway string
	DNS     []string
	// SSHKeys are files of public keys for root.
	SSHKeys []string
	// ReleaseKeys are files of public keys that upgrades may be signed with.
	ReleaseKeys []string
	// SealingKey is the file of the key for a sealed image, in place of the cluster's.
	SealingKey string
	// InstallTo is a disk selector, or "none" to take the image's own away.
	InstallTo string
	Wipe      bool
	// Base is no flag: it says what the Configs are checked for.
	Base ignition.Base
}

// noDisk as a selector runs an image live.
const noDisk = "none"

// Site is the checked content of Options.
type Site struct {
	base ignition.Base
	// node holds what the flags set.
	node    nodeconfig.Config
	cluster *clusterdir.Cluster
	configs []*ignition.Config
	sshKeys []string
	files   []clusterdir.File
	// row is what the inventory says about the one machine, if it is known.
	row    nodeconfig.Config
	shared sharing
	// rowHasTPM says that only a sealed machine can take the row.
	rowHasTPM bool
	// sealingKey is nil unless the flag names one.
	sealingKey *sealingkey.Key
}

// Flags returns what they say about the node.
func (s *Site) Flags() nodeconfig.Config { return s.node }

// ForMachine returns the site of one machine among many: with its name, and further files.
func (s Site) ForMachine(name string, files ...clusterdir.File) *Site {
	s.node.Name, s.files = name, files
	s.shared.nameIsGenerated = true
	return &s
}

// WithFile returns the site with one more file.
func (s Site) WithFile(file clusterdir.File) *Site {
	s.files = append(slices.Clone(s.files), file)
	return &s
}

// InCluster returns the site of machines that get what --cluster gives.
func (s Site) InCluster(c *clusterdir.Cluster) *Site {
	s.cluster = c
	return &s
}

// Joining returns the site of workers that are pinned to a cluster and have no fleet key.
func (s Site) Joining(join nodeconfig.Join, taints []nodeconfig.Taint) *Site {
	s.node.Join, s.node.Taints = join, taints
	return &s
}

// WithReleaseKeys returns the site of machines that also take releases from those keys.
func (s Site) WithReleaseKeys(keys []ed25519.PublicKey) *Site {
	s.node.ReleaseKeys = slices.Concat(keys, s.node.ReleaseKeys)
	return &s
}

// Load reads and checks all that the options name. Its error lists every problem.
func Load(opts Options) (*Site, error) {
	var problems problem.List
	check := func(flag, text string, rule func(string) (string, error)) string {
		if text == "" {
			return ""
		}
		normal, err := rule(text)
		if err != nil {
			problems.Add(problem.At("", 0, flag, err))
		}
		return normal
	}
	s := &Site{base: opts.Base, node: nodeconfig.Config{
		Name:    check("--name", opts.Name, field.NodeName),
		Install: nodeconfig.Install{To: check("--install-to", opts.InstallTo, selector), Wipe: opts.Wipe},
		Join:    nodeconfig.Join{URL: check("--join-url", opts.JoinURL, field.JoinURL)},
		Network: nodeconfig.Network{
			Address: check("--address", opts.Address, netconf.Address),
			Gateway: check("--gateway", opts.Gateway, netconf.IP),
		},
	}}
	for _, server := range opts.DNS {
		if server != "" {
			s.node.Network.DNS = append(s.node.Network.DNS, check("--dns", server, netconf.IP))
		}
	}
	if err := netconf.Route(s.node.Network.Address, s.node.Network.Gateway); err != nil {
		problems.Add(problem.At("", 0, "--gateway", err))
	}
	problems.Add(s.loadLabels(opts.Labels))
	for _, path := range opts.SSHKeys {
		problems.Add(s.loadKeys(path))
	}
	for _, path := range opts.ReleaseKeys {
		problems.Add(s.loadReleaseKeys(path))
	}
	if opts.SealingKey != "" {
		var err error
		s.sealingKey, err = sealingkey.Read(opts.SealingKey)
		problems.Add(err)
	}
	if opts.Cluster != "" {
		var err error
		s.cluster, err = clusterdir.Open(opts.Cluster)
		problems.Add(err)
	}
	for _, path := range opts.Configs {
		config, err := ignition.Reader{Base: opts.Base, FilesDir: opts.FilesDir}.Read(path)
		problems.Add(err)
		s.configs = append(s.configs, config)
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	return s, nil
}

func selector(text string) (string, error) {
	if strings.EqualFold(strings.TrimSpace(text), noDisk) {
		return noDisk, nil
	}
	return blockdev.NormalSelector(text)
}

func (s *Site) loadLabels(flags []string) error {
	var problems problem.List
	s.node.Labels = map[string]string{}
	for _, flag := range flags {
		for pair := range strings.SplitSeq(flag, ",") {
			key, value, paired := strings.Cut(pair, "=")
			key, value = strings.TrimSpace(key), strings.TrimSpace(value)
			err := label.CheckCustom(key, value)
			if !paired {
				err = problem.New(fmt.Sprintf("%.100q has no '='", pair), "write KEY=VALUE")
			}
			if err != nil {
				problems.Add(problem.At("", 0, "--label", err))
			}
			s.node.Labels[key] = value
		}
	}
	return problems.Err()
}

func (s *Site) loadKeys(path string) error {
	if _, err := field.SSHKeys(path); err == nil || strings.Contains(path, "PRIVATE KEY") {
		return problem.Problem{Field: "--ssh-key", Cause: "this is a key, not the name of a file", Remedy: "name the .pub file"}
	}
	text, err := textfile.Read(path, maxKeyFile)
	if err != nil {
		return problem.At("", 0, "--ssh-key", err)
	}
	keys, err := field.SSHKeys(string(text))
	if err != nil {
		return problem.At(path, 0, "--ssh-key", err)
	}
	s.sshKeys = append(s.sshKeys, keys...)
	return nil
}

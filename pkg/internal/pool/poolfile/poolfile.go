// Package poolfile reads the file that describes a pool of workers.
package poolfile

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/input/tomlfile"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/nodeconfig"
)

// The providers.
const (
	Libvirt = "libvirt"
	VSphere = "vsphere"
)

const (
	formatVersion = 1
	maxSize       = 256 << 10
	// maxReplicas is what one command makes, a machine at a time. Beyond it the engine is Cluster API.
	maxReplicas = 200
)

// Pool is the file, with its defaults filled in and its paths absolute.
type Pool struct {
	Version  int               `toml:"version" json:"version"`
	Name     string            `toml:"name" json:"name"`
	Provider string            `toml:"provider" json:"provider"`
	Image    string            `toml:"image" json:"image"`
	Replicas int               `toml:"replicas" json:"replicas"`
	Size     vm.Size           `toml:"size" json:"size"`
	Labels   map[string]string `toml:"labels" json:"labels,omitempty"`
	Taints   []string          `toml:"taints" json:"taints,omitempty"`
	Butane   []string          `toml:"butane" json:"butane,omitempty"`
	SSHKeys  []string          `toml:"ssh_keys" json:"sshKeys,omitempty"`
	Timeouts Timeouts          `toml:"timeouts" json:"timeouts"`
	Libvirt  vm.Libvirt        `toml:"libvirt" json:"libvirt,omitzero"`
	VSphere  vm.VSphere        `toml:"vsphere" json:"vsphere,omitzero"`
}

// Timeouts are in Go's notation, such as "15m".
type Timeouts struct {
	// Join is how long a new machine has to become Ready.
	Join string `toml:"join" json:"join"`
	// Unready is how long a Node may stay not Ready while its machine runs.
	Unready string `toml:"unready" json:"unready"`
	Drain   string `toml:"drain" json:"drain"`
}

// Duration returns the value of one of a Pool's Timeouts.
func Duration(timeout string) time.Duration {
	duration, _ := time.ParseDuration(timeout) // Parse has checked it.
	return duration
}

var ownKey = regexp.MustCompile(`(?m)^\s*["']?(provider|replicas)["']?\s*=`)

// Recognize tells a pool's file from other TOML, by the keys before its first table.
func Recognize(text []byte) bool {
	top, _, _ := strings.Cut("\n"+string(text), "\n[")
	return ownKey.MatchString(top)
}

// Read reads a file. It does not open the files that it names.
func Read(path string) (Pool, error) {
	text, err := textfile.Read(path, maxSize)
	if err != nil {
		return Pool{}, err
	}
	return Parse(path, text)
}

// Parse lists every mistake in its error.
func Parse(path string, text []byte) (Pool, error) {
	document, err := tomlfile.Parse(path, text, tomlfile.Limits{Values: 5000, Keys: 1000})
	if err == nil {
		err = tomlfile.CheckVersion(path, document, formatVersion)
	}
	if err != nil {
		return Pool{}, err
	}
	p := Pool{Version: formatVersion, Size: vm.DefaultSize(nodeconfig.Worker), Timeouts: Timeouts{"20m", "5m", removal.DrainTimeout.String()}}
	d := &tomlfile.Decoder{File: path, Pair: func(_, key string, v *tomlfile.Value) error { return label.CheckCustom(key, v.Text) }}
	d.Decode(document, &p)
	p.check(d)
	return p, d.Problems.Err()
}

func (p *Pool) check(d *tomlfile.Decoder) {
	file := func(path string) (string, error) {
		path = strings.TrimSpace(path)
		if path == "" {
			return "", problem.New("the path is empty", "name a file")
		} else if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(d.File), path)
		}
		return filepath.Abs(path)
	}
	within := func(number *int, least, most int) {
		if *number < least || *number > most {
			d.Fail(number, fmt.Sprintf("%d is out of range", *number), fmt.Sprintf("use %d to %d", least, most))
		}
	}
	d.Required(p, "name", &p.Name, vm.OwnerName)
	d.Required(p, "image", &p.Image, file)
	if d.Required(p, "provider", &p.Provider, provider) {
		p.checkProvider(d)
	}
	// Without it, a slip in the key's name would take every machine away.
	if _, written := d.Places[&p.Replicas]; !written {
		d.Fail(p, "the key replicas is missing", "add it, above the first table")
	}
	within(&p.Replicas, 0, maxReplicas)
	within(&p.Size.CPUs, 1, vm.MaxCPUs)
	within(&p.Size.MemoryMiB, vm.MinMemoryMiB, vm.MaxMemoryMiB)
	within(&p.Size.DiskGiB, 0, vm.MaxDiskGiB)
	d.Each(p.Butane, file)
	d.Each(p.SSHKeys, file)
	d.Each(p.Taints, func(text string) (string, error) {
		_, err := label.ParseTaint(text)
		return strings.TrimSpace(text), err
	})
	for _, text := range []*string{&p.Timeouts.Join, &p.Timeouts.Unready, &p.Timeouts.Drain} {
		d.Apply(text, timeout)
	}
	d.Optional(&p.VSphere.CAFile, file)
	d.Optional(&p.VSphere.Thumbprint, thumbprint)
}

func (p *Pool) checkProvider(d *tomlfile.Decoder) {
	other := "the table is for another provider than " + p.Provider
	switch {
	case p.Provider == VSphere && p.Libvirt != vm.Libvirt{}:
		d.Fail(&p.Libvirt, other, "remove it")
	case p.Provider == Libvirt && p.VSphere != vm.VSphere{}:
		d.Fail(&p.VSphere, other, "remove it")
	case p.Libvirt.Network != "" && p.Libvirt.Bridge != "":
		d.Fail(&p.Libvirt.Bridge, "a machine has one interface", "keep network or bridge")
	case p.Provider == Libvirt && p.Libvirt.Network+p.Libvirt.Bridge == "":
		p.Libvirt.Network = "default"
	}
}

func provider(text string) (string, error) {
	if name := strings.ToLower(strings.TrimSpace(text)); name == Libvirt || name == VSphere {
		return name, nil
	}
	return "", problem.New(fmt.Sprintf("%.100q is not a provider of pools", text), "use "+Libvirt+" or "+VSphere)
}

func timeout(text string) (string, error) {
	if duration, err := time.ParseDuration(strings.TrimSpace(text)); err != nil || duration < time.Second || duration > 24*time.Hour {
		return "", problem.New(fmt.Sprintf("%.100q is not a time from 1s to 24h", text), `write it like "15m"`)
	}
	return strings.TrimSpace(text), nil
}

var hexDigest = regexp.MustCompile(`^([0-9A-F]{40}|[0-9A-F]{64})$`)

// thumbprint takes any spelling that a browser, openssl or govc shows.
func thumbprint(text string) (string, error) {
	digits := strings.ToUpper(strings.NewReplacer(":", "", " ", "").Replace(text))
	if !hexDigest.MatchString(digits) {
		return "", problem.New("this is not a SHA-256 or SHA-1 thumbprint", "copy it from 'govc about.cert -k -thumbprint'")
	}
	var pairs []string
	for pair := range slices.Chunk([]byte(digits), 2) {
		pairs = append(pairs, string(pair))
	}
	return strings.Join(pairs, ":"), nil
}

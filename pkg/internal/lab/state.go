package lab

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/nodeconfig"
)

const stateVersion = 1

// The entries of a lab's folder.
const (
	stateFile      = "lab.json"
	clusterDir     = "cluster"
	keyFile        = "id_ed25519"
	kubeconfigFile = "kubeconfig"
	imagesDir      = "images"
	machinesDir    = "machines"
)

// state is stored before anything is made at the provider.
type state struct {
	Version int `json:"version"`
	// OwnerID is kept, so that it outlasts a move of the folder or a new host name.
	OwnerID string `json:"ownerID"`
	Settings
	Subnet netip.Prefix `json:"subnet"`
	// KVM is nil until it has been tried.
	KVM *bool `json:"kvm,omitempty"`
	// Copies are the lab's own images, which nothing changes under its disks.
	Copies map[nodeconfig.Role]vm.Image `json:"copies,omitempty"`
}

// Home returns the folder of this user's labs.
func Home() (string, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", problem.Errorf("%w", err).WithRemedy("set it, or XDG_STATE_HOME")
		}
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(base, "imgbuild", "labs"), nil
}

// Names lists this user's labs.
func Names() (names []string, err error) {
	home, err := Home()
	states, _ := fs.Glob(os.DirFS(home), "*/"+stateFile) // The pattern is sound.
	for _, path := range states {
		names = append(names, filepath.Dir(path))
	}
	return names, err
}

func (l *Lab) path(names ...string) string {
	return filepath.Join(append([]string{l.dir}, names...)...)
}

// load leaves the state empty for a lab that does not exist.
func (l *Lab) load() error {
	text, err := os.ReadFile(l.path(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var stored state
	switch err := json.Unmarshal(text, &stored); {
	case stored.Version > stateVersion:
		return problem.Errorf("%s has format version %d and this release reads version %d", l.path(stateFile), stored.Version, stateVersion).
			WithRemedy("use the release that wrote it")
	case err != nil || stored.Version < 1 || !stored.Subnet.Addr().Is4() || len(stored.OwnerID) != len(l.owner.ID):
		return problem.Errorf("%s is %w", l.path(stateFile), errDamaged).WithRemedy("run 'imgbuild lab down --name %s'", l.owner.Name)
	}
	l.state, l.owner.ID = stored, stored.OwnerID
	return nil
}

var errDamaged = errors.New("damaged")

func (l *Lab) exists() bool { return l.state.Version != 0 }

func (l *Lab) mustExist() error {
	if err := l.load(); err != nil || l.exists() {
		return err
	}
	return problem.Errorf("there is no lab named %s", l.owner.Name).WithRemedy("see 'imgbuild lab list', or make it with 'imgbuild lab up'")
}

func (l *Lab) save() error {
	l.state.Version, l.state.OwnerID = stateVersion, l.owner.ID
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	return jsonfile.Write(l.path(stateFile), l.state, 0o600)
}

// lockHome is held while a subnet is chosen and stored.
func lockHome(home string) (unlock func(), err error) {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return nil, err
	}
	dir := flock.New(home, flock.SetFlag(os.O_RDONLY))
	_ = dir.Lock() // Without it, two labs could only choose alike by chance.
	return func() { _ = dir.Close() }, nil
}

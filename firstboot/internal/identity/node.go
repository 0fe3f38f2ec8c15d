package identity

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// Node is who this machine is: what its image, its config and its stored state say.
// Image and Config never change, so any goroutine may read them. The rest is for the agent's loop.
type Node struct {
	Root   string
	Host   Host
	Report *status.Reporter

	Image  nodeconfig.Image
	Config nodeconfig.Config
	// Sealed is nil unless the machine has booted a signed image. It never changes either.
	Sealed *sealing.State
	State  *state.State
	// bootLabels come from the config, the image and the hardware.
	bootLabels map[string]string
	tpmKey     *tpmKey
}

// Host is what a Node does to the machine other than through files.
type Host interface {
	SetHostname(name string) error
	Reboot(ctx context.Context) error
}

// LoadImage reads Image, Config and Sealed.
func (n *Node) LoadImage() error {
	data, err := os.ReadFile(filepath.Join(n.Root, nodeconfig.ImagePath))
	if err != nil {
		return err
	}
	if n.Image, err = nodeconfig.ParseImage(data); err != nil {
		return err
	}
	if n.Sealed, err = sealing.Load(n.Root); err != nil {
		return err
	}
	data, err = os.ReadFile(filepath.Join(n.Root, nodeconfig.ConfigPath))
	if err == nil {
		n.Config, err = nodeconfig.ParseConfig(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// LoadState reads State and the hardware's labels.
func (n *Node) LoadState() (err error) {
	n.State, err = state.Load(n.Root)
	n.bootLabels = n.readBootLabels()
	return err
}

// Save stores State.
func (n *Node) Save() error { return n.State.Save(n.Root) }

// Join returns the config's way to the cluster, unless the node has been reset.
func (n *Node) Join() nodeconfig.Join {
	if n.State.Reset {
		return nodeconfig.Join{}
	}
	return n.Config.Join
}

// IsControlPlane is false for a copied disk, whose etcd would be a second cluster with the
// keys and the address of the first.
func (n *Node) IsControlPlane() bool { return n.Image.Role == nodeconfig.ControlPlane && !n.IsClone() }

// IsClone reports whether the disk was another machine's before.
func (n *Node) IsClone() bool { return len(n.State.SetAside) > 0 }

// IsLive reports whether the machine runs from memory, and so keeps nothing.
func (n *Node) IsLive() bool { return fileio.Exists(n.Root, nodeconfig.LiveMarkerPath) }

// UnderController reports whether the node's cluster runs imgbuild-controller.
func (n *Node) UnderController() bool { return n.IsControlPlane() || n.State.Endpoint != "" }

// TakeName gives the machine a name from the start, although a stick may still change it.
func (n *Node) TakeName() error {
	if certified, err := kubelet.LoadIdentity(n.Root); err == nil {
		return n.SetName(certified.Name, true)
	}
	if n.State.NameFixed {
		return n.SetName(n.State.Name, true)
	}
	return n.SetName(n.ChooseName(), false)
}

// ChooseName returns the name that follows from the stick, the config and the hardware.
func (n *Node) ChooseName() string { return ChooseName(n.Root, n.State, n.Config.Name, n.Image.Role) }

// SetName stores the name and makes it the host name. A fixed name never changes again.
func (n *Node) SetName(name string, fixed bool) error {
	n.State.Name, n.State.NameFixed = name, fixed
	if err := n.Save(); err != nil {
		return err
	}
	n.Report.Identify(name, "")
	if fixed {
		if _, err := fileio.Keep(filepath.Join(n.Root, HostnamePath), []byte(name+"\n"), 0o644); err != nil {
			n.Report.Notice(HostnamePath, err)
		}
	}
	// The kubelet is told its name, so it can do without.
	n.Report.Notice("host name", n.Host.SetHostname(name))
	return nil
}

func (n *Node) readBootLabels() map[string]string {
	labels := hardware.Labels(n.Root)
	labels[label.ImagePrefix+"role"] = string(n.Image.Role)
	if release := hardware.LabelValue(n.Image.Release); release != "" {
		labels[label.ImagePrefix+"version"] = release
	}
	for key, value := range n.Config.Labels {
		// The builder checks these, but the file can be edited, and one bad label stops the kubelet.
		if err := label.CheckCustom(key, value); err != nil {
			n.Report.Notice("label "+key+" is left out", err)
		} else {
			labels[key] = value
		}
	}
	return labels
}

// Labels returns all the labels that the Node should have. A stick's win over the blueprint's.
func (n *Node) Labels() map[string]string {
	labels := maps.Clone(n.bootLabels)
	maps.Copy(labels, n.State.Stick.Labels)
	return labels
}

package batch

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/flash"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/nodeconfig"
)

// clusterTimeout is how long flash waits for a cluster that may well be out of reach.
const clusterTimeout = 2 * time.Second

// batch is the config of each device of one flash.
type batch struct {
	patches []flash.Patch
	nodes   []nodeconfig.Config
	notices []string
	// secret says that the config flags have added one.
	secret bool

	directory *clusterdir.Cluster
	// rows has an inventory row for each device, or none.
	rows []inventory.Machine
	// exclusive says that the rows must still be unused.
	exclusive bool
	// taken are the names that reserve has added to the list.
	taken []string
}

func newBatch(ctx context.Context, r Request, source *flash.Image, info image.Info, embedded []byte) (*batch, error) {
	count := len(r.Devices)
	b := &batch{patches: make([]flash.Patch, count), exclusive: r.NextRow}
	asItIs := reflect.DeepEqual(r.Config, personalize.Options{})
	if asItIs {
		node, _, err := personalize.NodeConfig(embedded)
		b.nodes = slices.Repeat([]nodeconfig.Config{node}, count)
		if info.Foreign() {
			err = nil
		}
		return b, errors.Join(err, b.checkDistinct())
	} else if info.Foreign() {
		return nil, problem.New("only an image of the Debian base can be personalised as it is written",
			"leave the config flags out, and unset IMGBUILD_CLUSTER; a CoreOS ISO takes them with 'imgbuild personalize'")
	}
	shared, err := personalize.LoadFor(info, r.Config)
	if err == nil && (r.NextRow || r.Config.Cluster != "" && r.Config.Name != "") {
		err = b.findRows(ctx, r.Config, info.Image.Role, count)
	}
	if err != nil {
		return nil, err
	}
	for i := range count {
		own := shared
		if b.rows != nil {
			if own, err = shared.ForRow(r.Config.Cluster, b.rows[i]); err != nil {
				return nil, err
			}
		}
		result, err := own.RenderFor(info, embedded)
		if err == nil {
			b.patches[i].Offset, b.patches[i].Data, err = image.Patch(source.Path(), result.Ignition)
		}
		if err != nil {
			return nil, err
		}
		b.nodes = append(b.nodes, result.Node)
		b.secret = b.secret || result.Secret
		b.notices = append(b.notices, slices.DeleteFunc(result.Notices, func(notice string) bool { return slices.Contains(b.notices, notice) })...)
	}
	return b, b.checkDistinct()
}

// checkDistinct finds a name or an address that came with the image.
func (b *batch) checkDistinct() error {
	for i, node := range b.nodes {
		for _, other := range b.nodes[:i] {
			if node.Name != "" && node.Name == other.Name || node.Network.Address != "" && node.Network.Address == other.Network.Address {
				return problem.New("the image has a name or an address of its own, which several machines cannot share",
					"flash one device, or start from an image without")
			}
		}
	}
	return nil
}

func (b *batch) findRows(ctx context.Context, options personalize.Options, role nodeconfig.Role, count int) (err error) {
	if b.directory, err = clusterdir.Open(options.Cluster); err != nil {
		return err
	}
	if !b.exclusive {
		row, found, err := inventory.Named(options.Cluster, options.Name)
		if found && row.Role != role {
			return problem.Errorf("the inventory lists %s as a %s, and this is a %s image", row.Name, row.Role, role).
				WithRemedy("use the other image, or another name")
		} else if found {
			b.rows = []inventory.Machine{row}
		}
		return err
	}
	file, err := inventory.ReadDir(options.Cluster)
	if err != nil {
		return err
	}
	used, err := b.directory.Flashed()
	if err != nil {
		return err
	}
	joined := nodeNames(ctx, b.directory)
	b.rows = slices.DeleteFunc(file.Machines(), func(m inventory.Machine) bool {
		_, flashed := used[m.Name]
		return m.Role != role || m.Diskless || flashed || joined[m.Name]
	})
	if len(b.rows) < count {
		return problem.Errorf("the inventory has %d unused rows with the role %s, for %d devices", len(b.rows), role, count).
			WithRemedy("add rows, or flash a used one again with --name")
	}
	b.rows = b.rows[:count]
	for _, row := range b.rows {
		if row.HasHardware() {
			b.notices = append(b.notices, fmt.Sprintf("%s is for the machine with %s alone: mark its disk", row.Name, row.HardwareText()))
		}
	}
	return nil
}

// nodeNames returns none if the cluster cannot be asked.
func nodeNames(ctx context.Context, directory *clusterdir.Cluster) map[string]bool {
	names := map[string]bool{}
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	if api, err := directory.API(); err == nil {
		if nodes, err := api.Kube().Nodes().List(ctx, metav1.ListOptions{}); err == nil {
			for _, node := range nodes.Items {
				names[node.Name] = true
			}
		}
	}
	return names
}

// reserve marks the rows as used before a disk is touched, so that no crash can give a name out twice.
func (b *batch) reserve() error {
	if b.rows == nil {
		return nil
	}
	return b.directory.EditFlashed(func(used clusterdir.Flashed) error {
		for _, row := range b.rows {
			if _, flashed := used[row.Name]; flashed && b.exclusive {
				return problem.Errorf("another flash has taken the row %s meanwhile", row.Name).WithRemedy("run the command again")
			} else if !flashed {
				b.taken = append(b.taken, row.Name)
			}
			used[row.Name] = time.Now().UTC().Truncate(time.Second)
		}
		return nil
	})
}

// release frees the rows of the devices that have failed.
func (b *batch) release(errs []error) error {
	if b.rows == nil || errors.Join(errs...) == nil {
		return nil
	}
	return b.directory.EditFlashed(func(used clusterdir.Flashed) error {
		for i, row := range b.rows {
			if errs[i] != nil && slices.Contains(b.taken, row.Name) {
				delete(used, row.Name)
			}
		}
		return nil
	})
}

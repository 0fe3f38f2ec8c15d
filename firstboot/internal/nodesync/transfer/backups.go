package transfer

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/diskfree"
	"imgbuild/internal/sys/fileio"
)

const (
	keptCopies        = 2
	copyCheckInterval = time.Hour
	// offerInterval is short, since the control plane may be imaged anew once more.
	offerInterval = 30 * time.Second
)

// Backups keeps a worker's copies. It cannot read them.
type Backups struct {
	Root               string
	Wake               func()
	copying, returning errand
}

func (b *Backups) dir() string { return filepath.Join(b.Root, backup.Dir) }

// Follow returns the name of the newest copy, and why the ordered one is not that.
func (b *Backups) Follow(ctx context.Context, certified kubelet.Identity, order clusterstate.BackupOrder) (newest string, err error) {
	if order.Name == "" {
		return "", nil
	}
	_, err = b.copying.run(ctx, order.String(), copyCheckInterval, b.Wake, func(ctx context.Context) error { return b.copy(ctx, certified, order) })
	if copies := backup.List(b.dir()); len(copies) > 0 {
		newest = copies[len(copies)-1].Name
	}
	return newest, err
}

func (b *Backups) copy(ctx context.Context, certified kubelet.Identity, order clusterstate.BackupOrder) error {
	if _, valid := backup.Parse(order.Name); !valid || fileio.Exists(b.dir(), order.Name) {
		return nil
	}
	client, err := clientOf(certified)
	if err != nil {
		return err
	}
	offered, err := client.Backups(ctx, order.From)
	i := slices.IndexFunc(offered, func(other backup.Backup) bool { return other.Name == order.Name })
	if i < 0 {
		return cmp.Or(err, fmt.Errorf("%s does not have %s", order.From, order.Name))
	}
	wanted := offered[i]
	if err := cmp.Or(os.MkdirAll(b.dir(), 0o700), diskfree.Check(b.dir(), wanted.Size)); err != nil {
		return err
	}
	content, err := client.Backup(ctx, order.From, wanted.Name, wanted.Place)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := atomicfile.WriteFrom(filepath.Join(b.dir(), order.Name), http.MaxBytesReader(nil, content, wanted.Size), 0o600); err != nil {
		return err
	}
	return backup.Prune(b.dir(), wanted, keptCopies, backup.MaxSize)
}

// Return is for a worker whose control plane has been imaged anew. It sends that the newest copy from its own founding.
func (b *Backups) Return(ctx context.Context, certified kubelet.Identity, founding string) error {
	copies := slices.DeleteFunc(backup.List(b.dir()), func(c backup.Backup) bool { return c.Founding != backup.ShortFounding(founding) })
	if len(copies) == 0 {
		return nil
	}
	newest := copies[len(copies)-1]
	_, err := b.returning.run(ctx, newest.Name, offerInterval, b.Wake, func(ctx context.Context) error { return b.send(ctx, certified, newest.Name) })
	return err
}

func (b *Backups) send(ctx context.Context, certified kubelet.Identity, name string) error {
	client, err := clientOf(certified)
	if err != nil {
		return err
	}
	host, _, _ := net.SplitHostPort(kubeapi.EndpointOf(certified.Access.Server))
	theirs, err := client.Backups(ctx, host)
	isSent := func(other backup.Backup) bool {
		return other.Name == name && other.Place == backup.PlaceOfCopy(certified.Name)
	}
	if err != nil || slices.ContainsFunc(theirs, isSent) {
		return err
	}
	file, err := os.Open(filepath.Join(b.dir(), name))
	if err != nil {
		return err
	}
	defer file.Close()
	return client.ReturnBackup(ctx, host, name, file)
}

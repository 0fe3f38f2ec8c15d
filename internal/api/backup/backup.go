// Package backup names the automatic backups of etcd, and finds them in a folder. A backup is a snapshot in gzip form,
// in an envelope. Its gzip header has its name, so that an old one cannot pass for a new one.
package backup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

const (
	// Dir has a control plane's own backups, and a worker's copies.
	Dir = "/var/lib/imgbuild/backups"
	// ReturnedDir, on a control plane, has a folder for each worker that has sent its copy back.
	ReturnedDir = Dir + "/returned"
	// MaxSize is above that of the largest snapshot.
	MaxSize = 8 << 30
	// KeyPurpose is for package envelope.
	KeyPurpose = "imgbuild backup"

	timeLayout     = "20060102T150405Z"
	foundingLength = 8
)

var namePattern = regexp.MustCompile(`^(\d{8}T\d{6}Z)_([0-9a-f]{8})_([a-z0-9][a-z0-9.-]*)\.backup$`)

// Backup is one file. Names sort by time.
type Backup struct {
	Name string    `json:"name"`
	Time time.Time `json:"time"`
	// Founding is the start of the ID of the founding whose data it has, and Node the control plane that made it.
	Founding string `json:"founding"`
	Node     string `json:"node"`
	Size     int64  `json:"size"`
	// Place says where it is kept, for people.
	Place string `json:"place,omitempty"`
}

// NameOf returns the name for a new backup.
func NameOf(now time.Time, founding, node string) string {
	return fmt.Sprintf("%s_%s_%s.backup", now.UTC().Format(timeLayout), ShortFounding(founding), node)
}

// ShortFounding returns a founding's ID as a Backup has it.
func ShortFounding(id string) string { return id[:min(len(id), foundingLength)] }

// Parse reads a name. One that passes is safe in a path.
func Parse(name string) (b Backup, ok bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Backup{}, false
	}
	made, err := time.Parse(timeLayout, parts[1])
	return Backup{Name: name, Time: made, Founding: parts[2], Node: parts[3]}, err == nil
}

// List returns the backups in a folder, oldest first. A folder that cannot be read has none.
func List(dir string) (all []Backup) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		b, ok := Parse(entry.Name())
		if info, err := entry.Info(); ok && err == nil && info.Mode().IsRegular() {
			b.Size = info.Size()
			all = append(all, b)
		}
	}
	return all
}

// Surplus returns those of all that are past the limits, now that newest is there. It spares those of other foundings
// and of other control planes: after a loss, they may be all that is left.
func Surplus(all []Backup, newest Backup, keep int, maxSize int64) (surplus []Backup) {
	count, size := 1, newest.Size
	for _, b := range slices.Backward(all) {
		if b.Name == newest.Name || b.Founding != newest.Founding || b.Node != newest.Node {
			continue
		}
		count, size = count+1, size+b.Size
		if count > keep || size > maxSize {
			surplus = append(surplus, b)
		}
	}
	return surplus
}

// Prune deletes the Surplus of a folder.
func Prune(dir string, newest Backup, keep int, maxSize int64) (err error) {
	for _, old := range Surplus(List(dir), newest, keep, maxSize) {
		err = errors.Join(err, os.Remove(filepath.Join(dir, old.Name)))
	}
	return err
}

// PlaceOfCopy is the Place of a copy that a worker has sent back.
func PlaceOfCopy(worker string) string { return "copy from " + worker }

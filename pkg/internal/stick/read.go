package stick

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat16"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/partition/mbr"

	"imgbuild/internal/stickreport"
)

const maxReportSize = 64 << 10

// Visit is one machine's folder on a stick. All of it comes from that machine, and is not safe to print.
type Visit struct {
	stickreport.Report
	Folder string `json:"folder"`
	// Logs is the path of the bundle on the stick, if there was room for it.
	Logs string `json:"logs,omitempty"`
	// Damage says why the report cannot be read.
	Damage string `json:"damage,omitempty"`
}

// Read returns the visits by name, from a mounted stick, or a device or an image with FAT on it.
func Read(place string) (visits []Visit, err error) {
	info, err := os.Stat(place)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: name the mounted stick, its device or its image", err)
	case info.IsDir():
		root, err := os.OpenRoot(place)
		if err != nil {
			return nil, err
		}
		defer root.Close()
		return readVisits(root.FS(), place)
	case info.Mode().Type()&^fs.ModeDevice != 0:
		return nil, fmt.Errorf("%s is no folder, disk or image: name the mounted stick", place)
	}
	notFAT := fmt.Errorf("%s has no FAT file system that can be read: mount the stick, and name its folder", place)
	// The library trusts what it reads, and a stick that was pulled in mid-write may hold anything.
	defer func() {
		if recover() != nil {
			visits, err = nil, notFAT
		}
	}()
	disk, err := os.Open(place)
	if err != nil {
		return nil, fmt.Errorf("%w: use sudo, or mount the stick and name its folder", err)
	}
	defer disk.Close()
	if volume, found := findFAT(disk); found {
		return readVisits(volume, place)
	}
	return nil, notFAT
}

// findFAT looks in the first partition, and then in the whole.
func findFAT(disk *os.File) (fs.FS, bool) {
	storage := file.New(disk, true)
	size, _ := disk.Seek(0, io.SeekEnd) // Stat has none for a device.
	starts := []int64{0}
	if table, err := mbr.Read(storage, sectorSize, sectorSize); err == nil && len(table.Partitions) > 0 {
		starts = []int64{int64(table.Partitions[0].Start) * sectorSize, 0}
	}
	for _, start := range starts {
		if volume, err := fat32.Read(storage, size-start, start, sectorSize); err == nil {
			return volume, true
		}
		if volume, err := fat16.Read(storage, size-start, start, sectorSize); err == nil {
			return volume, true
		}
	}
	return nil, false
}

// find returns the path of the first entry that has a name, in whichever case FAT has left it.
func find(volume fs.FS, dir string, names ...string) (string, bool) {
	for _, name := range names {
		entries, _ := fs.ReadDir(volume, dir) // What cannot be read is not found.
		i := slices.IndexFunc(entries, func(entry fs.DirEntry) bool { return strings.EqualFold(entry.Name(), name) })
		if i < 0 {
			return "", false
		}
		dir = path.Join(dir, entries[i].Name())
	}
	return dir, true
}

func readVisits(volume fs.FS, place string) ([]Visit, error) {
	visits := []Visit{}
	dir, found := find(volume, ".", strings.Split(stickreport.Dir, "/")...)
	if !found {
		_, onTop := find(volume, ".", stickreport.MarkerFile)
		if _, inFolder := find(volume, ".", folder, stickreport.MarkerFile); !onTop && !inFolder {
			return nil, fmt.Errorf("%s has no %s, so no machine writes to it: name the top folder of a stick from 'imgbuild stick write'", place, stickreport.MarkerFile)
		}
		return visits, nil
	}
	entries, err := fs.ReadDir(volume, dir)
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			visits = append(visits, readVisit(volume, path.Join(dir, entry.Name())))
		}
	}
	slices.SortFunc(visits, func(a, b Visit) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Folder, b.Folder)) })
	return visits, err
}

func readVisit(volume fs.FS, dir string) Visit {
	visit := Visit{Folder: dir}
	visit.Logs, _ = find(volume, dir, stickreport.LogsFile)
	var report stickreport.Report
	err := fs.ErrNotExist
	if name, found := find(volume, dir, stickreport.ReportFile); found {
		err = decode(volume, name, &report)
	}
	switch {
	case report.Version > stickreport.Version:
		visit.Damage = fmt.Sprintf("its report has format version %d: read it with a newer imgbuild", report.Version)
	case err != nil || report.Version < 1:
		visit.Damage = "its report is missing or cut short: the stick was full or pulled too early, so plug it in there again"
	default:
		visit.Report = report
	}
	return visit
}

func decode(volume fs.FS, name string, report *stickreport.Report) error {
	if info, err := fs.Stat(volume, name); err != nil || !info.Mode().IsRegular() { // Opening a pipe would wait for a writer.
		return fs.ErrInvalid
	}
	opened, err := volume.Open(name)
	if err != nil {
		return err
	}
	defer opened.Close()
	return json.NewDecoder(io.LimitReader(opened, maxReportSize)).Decode(report)
}

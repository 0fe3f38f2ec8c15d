package stick

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/api/stickreport"
	"imgbuild/internal/text/problem"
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
	err = withVolume(place, func(volume fs.FS) (err error) {
		visits, err = readVisits(volume, place)
		return err
	})
	return visits, err
}

// EditsOn returns the edits on such a stick, without checking them.
func EditsOn(place string) (edits stickedits.Edits, found bool) {
	err := withVolume(place, func(volume fs.FS) (err error) {
		name, _ := find(volume, ".", strings.Split(path.Join(stickedits.Dir, stickedits.File), "/")...)
		edits, err = stickedits.Peek(readUpTo(volume, name, stickedits.MaxSize))
		return err
	})
	return edits, err == nil
}

func withVolume(place string, read func(fs.FS) error) (err error) {
	info, err := os.Stat(place)
	switch {
	case err != nil:
		return problem.Errorf("%w", err).WithRemedy("name the mounted stick, its device or its image")
	case info.IsDir():
		root, err := os.OpenRoot(place)
		if err != nil {
			return err
		}
		defer root.Close()
		return read(root.FS())
	case info.Mode().Type()&^fs.ModeDevice != 0:
		return problem.Errorf("%s is no folder, disk or image", place).WithRemedy("name the mounted stick")
	}
	notFAT := problem.Errorf("%s has no intact FAT32 or FAT16 of the usual layout", place).WithRemedy("mount the stick, and name its folder")
	// The library trusts what it reads, and a stick that was pulled in mid-write may hold anything.
	defer func() {
		if recover() != nil {
			err = notFAT
		}
	}()
	disk, err := os.Open(place)
	if err != nil {
		return problem.Errorf("%w", err).WithRemedy("use sudo, or mount the stick and name its folder")
	}
	defer disk.Close()
	if volume, found := findFAT(disk); found {
		return read(volume)
	}
	return notFAT
}

// find returns a path in whichever case FAT has left its names, or "" with an error.
func find(volume fs.FS, dir string, names ...string) (string, error) {
	for _, name := range names {
		entries, err := fs.ReadDir(volume, dir)
		i := slices.IndexFunc(entries, func(entry fs.DirEntry) bool { return strings.EqualFold(entry.Name(), name) })
		if i < 0 {
			return "", cmp.Or(err, fs.ErrNotExist)
		}
		dir = path.Join(dir, entries[i].Name())
	}
	return dir, nil
}

func hasMarker(volume fs.FS) bool {
	return slices.ContainsFunc([][]string{{stickreport.MarkerFile}, {folder, stickreport.MarkerFile}}, func(names []string) bool {
		name, _ := find(volume, ".", names...)
		return stickreport.IsMarker(readSmall(volume, name))
	})
}

func readVisits(volume fs.FS, place string) ([]Visit, error) {
	visits := []Visit{}
	dir, err := find(volume, ".", strings.Split(stickreport.Dir, "/")...)
	switch {
	case errors.Is(err, fs.ErrNotExist) && hasMarker(volume):
		return visits, nil
	case errors.Is(err, fs.ErrNotExist):
		return nil, problem.Errorf("%s has no %s of imgbuild's, so no machine writes to it", place, stickreport.MarkerFile).
			WithRemedy("name the top folder of a stick from 'imgbuild stick write'; an upgrade stick takes no reports")
	case err != nil:
		return nil, problem.Errorf("cannot read %s (%w)", place, err).WithRemedy("check its file system")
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
	name, _ := find(volume, dir, stickreport.ReportFile)
	switch err := json.Unmarshal(readSmall(volume, name), &report); {
	case report.Version > stickreport.Version:
		visit.Damage = fmt.Sprintf("its report has format version %d: read it with a newer imgbuild", report.Version)
	case err != nil || report.Version < 1:
		visit.Damage = "its report is missing or cut short: the stick was full or pulled too early, so plug it in there again"
	default:
		visit.Report = report
	}
	return visit
}

// readSmall returns as much of a file as can be read.
func readSmall(volume fs.FS, name string) []byte { return readUpTo(volume, name, maxReportSize) }

func readUpTo(volume fs.FS, name string, limit int64) []byte {
	if info, err := fs.Stat(volume, name); err != nil || !info.Mode().IsRegular() { // Opening a pipe would wait for a writer.
		return nil
	}
	opened, err := volume.Open(name)
	if err != nil {
		return nil
	}
	defer opened.Close()
	data, _ := io.ReadAll(io.LimitReader(opened, limit))
	return data
}

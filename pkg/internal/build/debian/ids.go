package debian

import (
	"context"
	"errors"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"imgbuild/pkg/blueprint"
)

// Packages get IDs from the two ends of the system range, in the order of their installation. Stable IDs come from its middle.
const (
	firstSystemID, lastSystemID = 100, 999
	firstStableID, stableIDs    = 200, 700
)

// stabilizeIDs gives each account that a package made an ID that depends on its name alone, or the one that the
// blueprint names. Its files then have the same owner in every release, whatever other packages come and go.
func stabilizeIDs(ctx context.Context, c blueprint.Customizations) error {
	wantedUIDs, wantedGIDs := map[string]int{}, map[string]int{}
	for _, user := range c.Users {
		if user.UID != nil {
			wantedUIDs[user.Name] = *user.UID
		}
	}
	for _, group := range c.Groups {
		if group.GID != nil {
			wantedGIDs[group.Name] = *group.GID
		}
	}
	uids, err := renumber(ctx, "passwd", []string{"usermod", "--uid"}, wantedUIDs)
	if err != nil {
		return err
	}
	gids, err := renumber(ctx, "group", []string{"groupmod", "--gid"}, wantedGIDs)
	if err != nil || len(uids)+len(gids) == 0 {
		return err
	}
	return changeOwners(tree, uids, gids)
}

// renumber changes the IDs in one account file, and returns the new ID for each old one.
func renumber(ctx context.Context, file string, modify []string, wanted map[string]int) (map[int]int, error) {
	fixed, err := sources.ReadFile("files/bootstrap/" + file)
	if err != nil {
		return nil, err
	}
	names := accountIDs("/etc/" + file)
	moves := planIDs(names, wanted, func(name string) bool { return strings.Contains("\n"+string(fixed), "\n"+name+":") })
	for _, old := range slices.Sorted(maps.Keys(moves)) {
		if err := inTree(ctx, append(slices.Clone(modify), strconv.Itoa(moves[old]), "--", names[old])...); err != nil {
			return nil, err
		}
	}
	return moves, nil
}

// planIDs returns the new ID for each old one that changes.
func planIDs(names map[int]string, wanted map[string]int, isFixed func(name string) bool) map[int]int {
	taken := slices.Concat(slices.Collect(maps.Keys(names)), slices.Collect(maps.Values(wanted)))
	byName := func(a, b int) int { return strings.Compare(names[a], names[b]) }
	moves := map[int]int{}
	for _, old := range slices.SortedFunc(maps.Keys(names), byName) {
		name := names[old]
		if old < firstSystemID || old > lastSystemID || isFixed(name) {
			continue
		}
		id, named := wanted[name]
		if !named {
			id = firstStableID + int(crc32.ChecksumIEEE([]byte(name))%stableIDs)
			for slices.Contains(taken, id) {
				id++
			}
			taken = append(taken, id)
		}
		if id != old {
			moves[old] = id
		}
	}
	return moves
}

func changeOwners(root string, uids, gids map[int]int) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		uid, uidMoves := uids[int(stat.Uid)]
		gid, gidMoves := gids[int(stat.Gid)]
		if !uidMoves && !gidMoves {
			return nil
		}
		if !uidMoves {
			uid = int(stat.Uid)
		}
		if !gidMoves {
			gid = int(stat.Gid)
		}
		if !info.Mode().IsRegular() {
			return os.Lchown(path, uid, gid)
		}
		return chownKeepingPrivileges(path, uid, gid, info.Mode())
	})
}

// chownKeepingPrivileges puts back the setuid and setgid bits and the capabilities, which a change of owner clears.
func chownKeepingPrivileges(path string, uid, gid int, mode fs.FileMode) error {
	const attribute = "security.capability"
	capabilities := make([]byte, 64)
	size, _ := syscall.Getxattr(path, attribute, capabilities) // Most files have none.
	if err := errors.Join(os.Chown(path, uid, gid), os.Chmod(path, mode)); err != nil || size <= 0 {
		return err
	}
	return syscall.Setxattr(path, attribute, capabilities[:size], 0)
}

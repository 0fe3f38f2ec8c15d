package admin

import (
	"context"
	"io"
	"slices"
	"time"

	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// transferTimeout bounds one copy of a snapshot.
const transferTimeout = 30 * time.Minute

// Snapshot describes a whole one.
type Snapshot struct {
	// From names the control plane that it was taken from.
	From string `json:"from"`
	Size int64  `json:"size"`
	// SHA256 is of the whole file.
	SHA256 string `json:"sha256"`
}

// Snapshot writes etcd's data to file. After an error, what it has written is useless.
func (f *Fleet) Snapshot(ctx context.Context, file io.Writer) (Snapshot, error) {
	controlPlanes, _, err := f.reachControlPlanes(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	source, err := snapshotSource(controlPlanes)
	if err != nil {
		return Snapshot{}, err
	}
	if !source.Serving {
		f.say("Warning: no control plane serves, so this is the data of %s alone, which may lack the last writes.", source.Name)
	}
	f.say("Taking a snapshot on %s", source.Name)
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	stream, err := f.members.Snapshot(ctx, source.Address)
	if err != nil {
		return Snapshot{}, failureOf(source, err)
	}
	defer stream.Close()
	check := newSnapshotCheck(nil)
	if _, err = io.Copy(io.MultiWriter(check, file), stream); err == nil {
		err = check.verdict()
	}
	if err != nil {
		cause := problem.Of(err).Cause // Its remedy is for a file.
		return Snapshot{}, problem.Errorf("the snapshot from %s was not saved (%s)", source.Name, cause).WithRemedy("try again")
	}
	return Snapshot{From: source.Name, Size: check.size, SHA256: check.fileDigest()}, nil
}

// snapshotSource prefers the leader, whose data is the newest.
func snapshotSource(controlPlanes []ControlPlane) (ControlPlane, error) {
	members := etcdMembers(controlPlanes)
	for _, suits := range []func(ControlPlane) bool{
		func(c ControlPlane) bool {
			return c.Serving && slices.ContainsFunc(members, func(m memberapi.EtcdMember) bool { return m.Leader && m.Name == c.Name })
		},
		func(c ControlPlane) bool { return c.Serving },
		func(c ControlPlane) bool { return c.Phase == memberapi.Member || c.Phase == memberapi.Stopped },
	} {
		if i := slices.IndexFunc(controlPlanes, suits); i >= 0 {
			return controlPlanes[i], nil
		}
	}
	return ControlPlane{}, problem.New("no control plane has etcd data that counts ("+summaries(controlPlanes)+")", "see 'imgbuild cluster status'")
}

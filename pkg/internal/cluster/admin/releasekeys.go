package admin

import (
	"context"
	"fmt"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/release"
	"imgbuild/internal/text/problem"
)

// ReleaseKeyRotation is what RotateReleaseKey has done. Keys are named by their IDs.
type ReleaseKeyRotation struct {
	ID      string   `json:"id"`
	Revoked []string `json:"revoked"`
	// Missed names the nodes that are off. They take the keys when they return.
	Missed []string `json:"missed,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

// RotateReleaseKey replaces the key that signs releases, in the directory and on the nodes. It pushes no other edit of
// the directory, and returns once every node that runs has the new key.
func (a Access) RotateReleaseKey(ctx context.Context, timeout time.Duration, confirm func() error) (ReleaseKeyRotation, error) {
	c, err := a.managedListing(ctx)
	if err != nil {
		return ReleaseKeyRotation{}, err
	}
	if behind := c.nodesOfEarlierReleases(nil); len(behind) > 0 {
		return ReleaseKeyRotation{}, problem.Errorf("nothing was changed: %s has an earlier release, or has not reported since it started", some(behind)).
			WithRemedy("upgrade it while the old key still signs, or delete its Node")
	}
	if err := confirm(); err != nil {
		return ReleaseKeyRotation{}, err
	}
	key, err := a.directory.RotateReleaseKey(c.spec.ReleaseKeys)
	if err != nil {
		return ReleaseKeyRotation{}, err
	}
	rotation := ReleaseKeyRotation{ID: release.KeyID(key)}
	keys, err := a.directory.RotatedReleaseKeys()
	if err == nil {
		err = a.editSpec(ctx, c.spec, func(spec *clusterspec.Spec) { spec.ReleaseKeys = keys })
	}
	if err != nil {
		return rotation, problem.Unfinishedf("the directory has the new key %s and the cluster does not (%w): to finish, run 'imgbuild cluster apply'", rotation.ID, err)
	}
	for _, revoked := range keys.Revoked {
		rotation.Revoked = append(rotation.Revoked, release.KeyID(revoked))
	}
	if err := a.awaitReleaseKeys(ctx, keys, timeout, &rotation); err != nil {
		return rotation, fmt.Errorf("%w: the cluster has the new key %s, and nodes go on taking it; see 'imgbuild cluster status'", err, rotation.ID)
	}
	return rotation, nil
}

func (a Access) awaitReleaseKeys(ctx context.Context, keys clusterspec.ReleaseKeys, timeout time.Duration, rotation *ReleaseKeyRotation) error {
	return a.await(ctx, timeout, func(ctx context.Context) (string, error) {
		c, err := a.quickListing(ctx)
		if err != nil {
			return pendingOn(err), nil
		}
		settings, revision, err := a.publishedSettings(ctx)
		if err != nil {
			return pendingOn(err), nil
		}
		if !settings.ReleaseKeys.Equal(keys) {
			return "the controller to publish the keys", nil
		}
		progress := c.checkNodes(revision)
		if len(progress.behind) > 0 {
			return "the keys to reach " + some(progress.behind), nil
		}
		rotation.Missed, rotation.Notes = progress.silent, progress.problems
		if len(rotation.Missed) > 0 {
			rotation.Notes = append(rotation.Notes, plain("These trust the old key until they reach the cluster again: "+some(rotation.Missed)+"."))
		}
		return "", nil
	})
}

const releaseKeyItem = "release key "

// releaseKeys is for a next that has been merged with old, so it only adds.
func (c *changes) releaseKeys(old, next clusterspec.ReleaseKeys) {
	states := func(keys clusterspec.ReleaseKeys) map[string]string {
		byID := map[string]string{}
		for _, key := range keys.Trusted {
			byID[release.KeyID(key)] = "trusted"
		}
		for _, key := range keys.Revoked {
			byID[release.KeyID(key)] = "revoked"
		}
		return byID
	}
	keyed(c, releaseKeyItem, states(old), states(next), fromTo)
}

package personalize

import (
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/api/sealing"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image/sealingkey"
)

// SealingKey returns the key that the flag names, or else the cluster's.
func (s *Site) SealingKey() (*sealingkey.Key, error) {
	switch {
	case s.sealingKey != nil:
		return s.sealingKey, nil
	case s.cluster != nil:
		return s.cluster.Sealing().SealingKey()
	}
	return nil, problem.New("a sealed image needs its sealing key", "give --cluster DIR, or --sealing-key FILE from 'imgbuild release keygen'")
}

// WithSealingKey returns the site with that key, whatever its cluster.
func (s Site) WithSealingKey(key *sealingkey.Key) *Site {
	s.sealingKey = key
	return &s
}

// sign adds the signature without which a sealed machine refuses its config.
func (r *renderer) sign() error {
	if r.sealingKey == nil && r.cluster == nil {
		return problem.Errorf("the image is signed with the sealing key %s", r.target.SealingKey).
			WithRemedy("give its cluster with --cluster DIR, or that key with --sealing-key FILE")
	}
	key, err := r.SealingKey()
	if err != nil {
		return err
	}
	if key.ID() != r.target.SealingKey {
		return problem.Errorf("the image is signed with the sealing key %s, and this is %s", r.target.SealingKey, key.ID()).
			WithRemedy("name the image's key with --sealing-key, or build the image again")
	}
	r.Ignition = sealing.SignConfig(key.Settings, r.Ignition)
	return nil
}

// unlockFromRoot has Ignition keep the key of each LUKS volume on the root, which the TPM unlocks. That is what
// clevis.tpm2 asks for, without Clevis.
func (r *renderer) unlockFromRoot() {
	r.merged.Storage.Luks = slices.Clone(r.merged.Storage.Luks)
	for i := range r.merged.Storage.Luks {
		volume := &r.merged.Storage.Luks[i]
		volume.Clevis = types.Clevis{}
		// Ignition's key is random, so stretching it would only cost each boot seconds, and up to 1 GiB.
		if volume.KeyFile.Source == nil && len(volume.Options) == 0 {
			volume.Options = []types.LuksOption{"--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"}
		}
	}
}

func (r *renderer) checkRowTPM() {
	if r.rowHasTPM && r.target.SealingKey == "" {
		r.problems.Add(problem.Errorf("the row of %s names a TPM, and this image is not sealed", r.node.Name).
			WithRemedy("build it with --sealed, or empty that cell"))
	}
}

package clusterspec

import (
	"cmp"
	"path"
	"time"
)

// Backups says how control planes back etcd up. The zero value has the defaults.
type Backups struct {
	Off   bool          `json:"off,omitempty"`
	Every time.Duration `json:"every,omitempty"`
	// Keep and MaxSize bound what each control plane has in each place.
	Keep    int   `json:"keep,omitempty"`
	MaxSize int64 `json:"maxSize,omitempty"`
	// Folder is a path on each control plane.
	Folder string `json:"folder,omitempty"`
	S3     S3     `json:"s3,omitzero"`
}

// S3 is a place in a bucket.
type S3 struct {
	// URL is SCHEME://HOST/BUCKET, and may go on with a prefix.
	URL       string `json:"url,omitempty"`
	Region    string `json:"region,omitempty"`
	AccessKey string `json:"accessKey,omitempty"`
	SecretKey string `json:"secretKey,omitempty"`
}

// WithDefaults fills in what is not set.
func (b Backups) WithDefaults() Backups {
	b.Every, b.Keep, b.MaxSize = cmp.Or(b.Every, 24*time.Hour), cmp.Or(b.Keep, 7), cmp.Or(b.MaxSize, 2<<30)
	return b
}

// Grace is how late a backup may be before it counts as missed. A new cluster waits as long for its first one, so
// that a control plane which was imaged anew has no backup of its empty cluster when the operator restores it.
func (b Backups) Grace() time.Duration { return min(b.WithDefaults().Every, time.Hour) }

// BackupFolder returns the cluster's own folder in Backups.Folder, or "".
func (s Spec) BackupFolder() string {
	if s.Backups.Folder == "" {
		return ""
	}
	return path.Join(s.Backups.Folder, s.Cluster.Name)
}

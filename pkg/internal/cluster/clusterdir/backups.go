package clusterdir

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"imgbuild/internal/api/backup/bucket"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/input/tomlfile"
)

const maxKeptBackups = 1000

type backupsTable struct {
	Every   string  `toml:"every"`
	Keep    *int    `toml:"keep"`
	MaxSize string  `toml:"max_size"`
	Folder  string  `toml:"folder"`
	S3      s3Table `toml:"s3"`
}

type s3Table struct {
	URL         string `toml:"url"`
	Region      string `toml:"region"`
	Credentials string `toml:"credentials"`
}

// check returns the settings without the keys for S3, and the file that has those.
func (t *backupsTable) check(d *tomlfile.Decoder) (b clusterspec.Backups, credentials fileName) {
	d.Optional(&t.Every, func(text string) (_ string, err error) {
		if b.Off = strings.EqualFold(text, "off"); b.Off {
			return text, nil
		}
		const remedy = `write it like "1d", "6h" or "30m", or "off"`
		if b.Every, err = field.Duration(text); err != nil {
			err = problem.New(fmt.Sprintf("%.40q is not a time in days, hours or minutes", text), remedy)
		} else if b.Every < time.Minute {
			err = problem.New(fmt.Sprintf("%.40q is less than a minute", text), remedy)
		}
		return text, err
	})
	if t.Keep != nil {
		if b.Keep = *t.Keep; b.Keep < 1 || b.Keep > maxKeptBackups {
			d.Fail(t.Keep, fmt.Sprintf("%d backups cannot be kept", b.Keep), fmt.Sprintf(`give 1 to %d, or write every = "off"`, maxKeptBackups))
		}
	}
	d.Optional(&t.MaxSize, func(text string) (string, error) {
		size, err := humanize.ParseBytes(text)
		if b.MaxSize = int64(size); err != nil || b.MaxSize < 1e6 {
			return "", problem.Errorf("%.40q is not a size of 1 MB or more", text).WithRemedy(`write it like "2 GiB" or "500 MB"`)
		}
		return text, nil
	})
	if d.Optional(&t.Folder, checkBackupFolder) {
		b.Folder = t.Folder
	}
	if _, written := d.Places[&t.S3]; !written {
		return b, fileName{}
	}
	if d.Required(&t.S3, "url", &t.S3.URL, checkBucketURL) {
		b.S3.URL = t.S3.URL
	}
	if d.Optional(&t.S3.Region, checkRegion) {
		b.S3.Region = t.S3.Region
	}
	// A wrong value may be the key itself, so no error may quote it.
	isSecret := d.Required(&t.S3, "credentials", &t.S3.Credentials, func(name string) (string, error) {
		if !(fileName{name: name}).isSecret() {
			return "", problem.New("this is not a file in secrets/, which git leaves out", `write ACCESS_KEY:SECRET_KEY to such a file, and name it, as in "secrets/s3.txt"`)
		}
		return name, nil
	})
	if isSecret {
		credentials = fileNameAt(d, &t.S3.Credentials)
	}
	return b, credentials
}

func checkBackupFolder(text string) (string, error) {
	folder := path.Clean(strings.TrimSpace(text))
	if real := field.RealPath(folder); !path.IsAbs(folder) || !field.Within(real, "/var/mnt") && !field.Within(real, "/var/srv") {
		return "", problem.Errorf("%.200q is not below /mnt or /srv", text).WithRemedy("name the place where each control plane mounts a disk or a share")
	}
	return folder, nil
}

func checkBucketURL(text string) (string, error) {
	const remedy = "write it as https://s3.example.com/BUCKET, with a folder after that if you like"
	address, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || address.Scheme != "https" && address.Scheme != "http" || address.RawQuery+address.Fragment != "":
		return "", problem.New("this is not the URL of a bucket on its server", remedy)
	case address.User != nil:
		return "", problem.New("the URL holds credentials", "put them into the file that credentials names")
	}
	address.Host, address.Path = strings.ToLower(address.Host), path.Clean("/"+address.Path)
	switch name, _, _ := strings.Cut(address.Path[1:], "/"); {
	case !isServer(address) || name == "":
		return "", problem.New("this URL names no server, or no bucket in its path", remedy)
	case s3utils.CheckValidBucketName(name) != nil:
		return "", problem.Errorf("%.80q is not the name of a bucket", name).WithRemedy("use 3 to 63 letters, digits, dots and dashes")
	}
	return address.String(), nil
}

var regionName = regexp.MustCompile(`^[\w-]{1,63}$`)

func checkRegion(text string) (string, error) {
	if !regionName.MatchString(text) {
		return "", problem.Errorf("%.80q is not a region", text).WithRemedy("write it like eu-central-1, or leave it out")
	}
	return text, nil
}

// readBackups leaves out the keys in a checkout that has no secrets/. An apply from there keeps the cluster's.
func (s settings) readBackups() (_ clusterspec.Backups, err error) {
	b := s.spec.Backups
	if s.s3Credentials.name == "" || absent(s.beside(secretsDir)) {
		return b, nil
	}
	const form = "ACCESS_KEY:SECRET_KEY"
	b.S3.AccessKey, b.S3.SecretKey, err = readCredentials(s.s3Credentials, form)
	if line := b.S3.AccessKey + ":" + b.S3.SecretKey; err == nil && (line == form || strings.ContainsAny(line, `"' `)) {
		err = problem.Problem{File: s.beside(s.s3Credentials.name), Line: 1, Cause: "it has quotes, a space or the words of the example",
			Remedy: "write your own two keys, with only a colon between them"}
	}
	return b, err
}

// Bucket returns nil if the directory sends no backups to S3.
func (c *Cluster) Bucket() (*bucket.Bucket, error) {
	spec := c.settings.spec
	if spec.Backups.S3.URL == "" {
		return nil, nil
	}
	_, secretsErr := c.secretPath("")
	var keysErr, bundleErr error
	spec.Backups, keysErr = c.settings.readBackups()
	spec.CABundle, bundleErr = readBundle(c.settings.caBundle)
	if err := cmp.Or(secretsErr, keysErr, bundleErr); err != nil {
		return nil, err
	}
	return bucket.Open(spec)
}

package output

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"time"

	bolt "go.etcd.io/bbolt"

	"imgbuild/internal/sys/filesum"
)

// The database of etcd has boltMagic at boltMagicOffset.
const (
	boltMagic       = "\xed\xda\x0c\xed"
	boltMagicOffset = 16
	// boltEmptySize is the size of a database without a record.
	boltEmptySize = 4 * 4096
)

// systemNamespace starts each record of the namespace kube-system. It is field 1 of etcd's KeyValue, with its length.
const systemNamespace = "\x0a\x20/registry/namespaces/kube-system"

var uidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// readSnapshot tells a snapshot's cluster by the UID of kube-system. The CA would not do: a control
// plane that is imaged again founds an empty cluster with the same one.
func readSnapshot(path string) Content {
	head := readHead(path)
	// The library trusts what it reads, so it gets only a whole file.
	if !bytes.HasPrefix(head[min(len(head), boltMagicOffset):], []byte(boltMagic)) || !endsInItsDigest(path) {
		return Content{}
	}
	content := Content{Kind: Snapshot}
	uid, err := systemNamespaceUID(path)
	if err != nil {
		content.Use = fmt.Sprintf("cannot be read (%v)", err)
	} else if uid != "" {
		content.Cluster = []string{uid}
	}
	return content
}

func systemNamespaceUID(path string) (uid string, err error) {
	if info, err := os.Stat(path); err != nil || info.Size() < boltEmptySize {
		return "", err
	}
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return "", err
	}
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) error {
		revisions := tx.Bucket([]byte("key"))
		if revisions == nil {
			return nil
		}
		cursor := revisions.Cursor()
		for key, record := cursor.First(); key != nil && uid == ""; key, record = cursor.Next() {
			if bytes.HasPrefix(record, []byte(systemNamespace)) {
				uid = string(uidPattern.Find(record))
			}
		}
		return nil
	})
	return uid, err
}

func endsInItsDigest(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	whole, err := filesum.EndsInItsDigest(file)
	return err == nil && whole
}

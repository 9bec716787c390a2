// Package snapshot holds the embedded EC2 data and its encoding, which the
// generator in internal/tools shares. docs/catalogs.md credits the sources.
package snapshot

import (
	"bytes"
	"compress/gzip"
	_ "embed" // for the data files
	"encoding/json"
	"io"
)

// The data files in this package's folder. The limits are apart because a
// catalog from any source needs them.
const (
	CatalogFile = "catalog.json.gz"
	LimitsFile  = "limits.json.gz"
)

var (
	//go:embed catalog.json.gz
	catalogData []byte
	//go:embed limits.json.gz
	limitsData []byte
)

// PricedRegion is the region that the prices are for.
const PricedRegion = "us-east-1"

// Catalog is the content of [CatalogFile]. H has the fields of instancetypes.Hardware.
type Catalog[H any] struct {
	Sources []string
	// Types is sorted by name.
	Types   []Type[H]
	Regions map[string][]Zone
}

// Type is an instance type and how it is sold.
type Type[H any] struct {
	Hardware H
	// Price is for Linux on demand, in millionths of a dollar. Zero is unknown.
	Price    int64
	OnDemand bool
	Spot     bool
}

// Zone is an availability zone and the types that it offers.
type Zone struct {
	Name string
	ID   string
	// Offered has one bit for each of the catalog's types.
	Offered []byte
}

// Offers reports whether the zone offers the catalog's type at that index.
func (z *Zone) Offers(index int) bool {
	return index/8 < len(z.Offered) && z.Offered[index/8]&(1<<(index%8)) != 0
}

// Offer records that the zone offers the catalog's type at that index.
func (z *Zone) Offer(index int) {
	for len(z.Offered) <= index/8 {
		z.Offered = append(z.Offered, 0)
	}
	z.Offered[index/8] |= 1 << (index % 8)
}

// Limits is the content of [LimitsFile], by instance type.
type Limits struct {
	VPC map[string]Limit
	// NetworkMbps has the bandwidth that AWS documents, for the types where the
	// EC2 API's figure differs. Zero means that it documents none.
	NetworkMbps map[string]int
}

// Limit is a row of the VPC resource controller's table.
type Limit struct {
	IPv4PerInterface int `json:"ipv4"`
	BranchInterfaces int `json:"branch,omitempty"`
}

// LoadCatalog decodes the embedded catalog.
func LoadCatalog[H any]() (Catalog[H], error) { return Decode[Catalog[H]](catalogData) }

// LoadLimits decodes the embedded limits.
func LoadLimits() (Limits, error) { return Decode[Limits](limitsData) }

// Decode reads a data file.
func Decode[T any](data []byte) (content T, err error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return content, err
	}
	text, err := io.ReadAll(unzipped)
	if err != nil {
		return content, err
	}
	err = json.Unmarshal(text, &content)
	return content, err
}

// Encode returns a data file. Equal content gives equal bytes.
func Encode[T any](content T) ([]byte, error) {
	var data bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&data, gzip.BestCompression)
	if err != nil {
		return nil, err
	}
	if err := json.NewEncoder(zipped).Encode(content); err != nil {
		return nil, err
	}
	if err := zipped.Close(); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

package fakeaws

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/instancetypes"
)

type productsRequest struct {
	ServiceCode string
	Filters     []struct{ Type, Field, Value string }
	MaxResults  *int32
	NextToken   *string
}

// product is a row of the price list.
type product struct {
	hardware *instancetypes.Hardware
	terms    *productTerms
	// index is that of the terms, and tells a type's products apart.
	index int
}

// productTerms are the attributes in which a type's products differ.
type productTerms struct {
	os                                         instancetypes.OS
	license, software, tenancy, capacityStatus string
	// percent scales the catalog's price.
	percent instancetypes.Price
}

// allProductTerms has, beside the two that nodes are billed by, the rows that
// give a wrong price to a client that filters too loosely.
func allProductTerms() []productTerms {
	const linux, windows, included = instancetypes.Linux, instancetypes.Windows, "No License required"
	return []productTerms{
		{linux, included, "SQL Std", "Shared", "Used", 400},
		{windows, "Bring your own license", "NA", "Shared", "Used", 50},
		{linux, included, "NA", "Shared", "Used", 100},
		{windows, included, "NA", "Shared", "Used", 100},
		{linux, included, "NA", "Dedicated", "Used", 110},
		{windows, included, "NA", "Dedicated", "Used", 110},
		{linux, included, "NA", "Shared", "AllocatedCapacityReservation", 0},
	}
}

func (p product) sku() string { return fmt.Sprintf("%s %d", p.hardware.Name, p.index) }

func (p product) price() (instancetypes.Price, bool) {
	offering, sold := lo.Find(p.hardware.Offerings, func(o instancetypes.Offering) bool {
		return o.CapacityType == instancetypes.OnDemand && cmp.Or(o.OS, instancetypes.Linux) == p.terms.os
	})
	if p.hardware.Metal && p.terms.tenancy == "Dedicated" {
		return offering.Price, sold
	}
	return offering.Price * p.terms.percent / 100, sold
}

func (a *Account) productAttributes() map[string]func(product) string {
	return map[string]func(product) string{
		"instanceType":    func(p product) string { return p.hardware.Name },
		"regionCode":      func(product) string { return a.region },
		"marketoption":    func(product) string { return "OnDemand" },
		"operatingSystem": func(p product) string { return lo.Capitalize(string(p.terms.os)) },
		"licenseModel":    func(p product) string { return p.terms.license },
		"preInstalledSw":  func(p product) string { return p.terms.software },
		"tenancy":         func(p product) string { return p.terms.tenancy },
		"capacitystatus":  func(p product) string { return p.terms.capacityStatus },
		"productFamily": func(p product) string {
			return "Compute Instance" + lo.Ternary(p.hardware.Metal, " (bare metal)", "")
		},
	}
}

func (a *Account) getProducts(x *exchange, in *productsRequest) (*object, error) {
	if in.ServiceCode != "AmazonEC2" {
		return nil, refusal("InvalidParameterException", "The fake account has prices only for AmazonEC2")
	}
	attributes := a.productAttributes()
	for _, filter := range in.Filters {
		if filter.Type != "TERM_MATCH" || attributes[filter.Field] == nil {
			return nil, refusal("InvalidParameterException", "The fake account cannot filter by %s on %s", filter.Type, filter.Field)
		}
	}
	terms := allProductTerms()
	products := make([]product, 0, len(a.market.hardware)*len(terms))
	for _, hardware := range a.market.hardware {
		for i := range terms {
			products = append(products, product{hardware, &terms[i], i})
		}
	}
	page, next, err := listing[product]{items: products, key: product.sku, minPage: 1, maxPage: 100, defaultPage: 100, visible: func(p product) bool {
		_, sold := p.price()
		return sold && !slices.ContainsFunc(in.Filters, func(f struct{ Type, Field, Value string }) bool {
			return !strings.EqualFold(attributes[f.Field](p), f.Value)
		})
	}}.page(a, x, selection{maxResults: in.MaxResults, nextToken: in.NextToken})
	if err != nil {
		return nil, refusal(lo.Ternary(aws.ToString(in.NextToken) == "", "InvalidParameterException", "InvalidNextTokenException"), "%s", asRefusal(err).message)
	}
	return &object{"FormatVersion": "aws_v1", "NextToken": next, "PriceList": lo.Map(page, func(p product, _ int) string {
		return a.priceListItem(p, attributes)
	})}, nil
}

func (a *Account) priceListItem(p product, attributes map[string]func(product) string) string {
	values := lo.MapValues(attributes, func(read func(product) string, _ string) string { return read(p) })
	family := values["productFamily"]
	delete(values, "productFamily")
	price, _ := p.price()
	currency := lo.Ternary(strings.HasPrefix(a.region, "cn-"), "CNY", "USD")
	item, _ := json.Marshal(object{ // Maps of strings always encode.
		"serviceCode": "AmazonEC2",
		"product":     object{"sku": p.sku(), "productFamily": family, "attributes": values},
		"terms": object{"OnDemand": object{p.sku() + ".term": object{"priceDimensions": object{
			p.sku() + ".term.rate": object{"unit": "Hrs", "pricePerUnit": object{currency: decimal(price) + "0000"}},
		}}}},
	})
	return string(item)
}
